package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/big"
	"net"
	"sync"
	"time"
)

// Certificates identify nobody here. Both ends instead prove the token over keying material exported from the
// session (RFC 8446, section 7.5), which differs on the two sides of anyone in the middle.
const exporterLabel = "EXPORTER-goccl-token-binding"

var serverConfig = sync.OnceValues(func() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Now(), NotAfter: time.Now().AddDate(10, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}, nil
})

func secureServer(conn net.Conn) (net.Conn, []byte, error) {
	config, err := serverConfig()
	if err != nil {
		return nil, nil, fmt.Errorf("making a TLS certificate: %w", err)
	}
	return bind(tls.Server(&carrier{conn, conn}, config))
}

func secureClient(conn net.Conn) (net.Conn, []byte, error) {
	return bind(tls.Client(&carrier{conn, conn}, &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		InsecureSkipVerify:          true, //nolint:gosec // the token's proof authenticates the session
		DynamicRecordSizingDisabled: true,
	}))
}

func bind(conn *tls.Conn) (net.Conn, []byte, error) {
	if err := conn.Handshake(); err != nil { //nolint:noctx // the caller's deadlines bound it
		return nil, nil, fmt.Errorf("TLS handshake: %w", err)
	}
	state := conn.ConnectionState()
	binding, err := state.ExportKeyingMaterial(exporterLabel, nil, 32)
	return conn, binding, err
}

// A carrier is the connection under TLS, whose records Redirect can send another way.
type carrier struct {
	net.Conn
	records io.ReadWriter
}

func (c *carrier) Read(b []byte) (int, error)  { return c.records.Read(b) }
func (c *carrier) Write(b []byte) (int, error) { return c.records.Write(b) }

func carrierOf(conn net.Conn) *carrier {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	c, _ := secured.NetConn().(*carrier)
	return c
}

// Socket returns the connection on which the handshake that gave conn was run. That is conn unless it is encrypted.
func Socket(conn net.Conn) net.Conn {
	if c := carrierOf(conn); c != nil {
		return c.Conn
	}
	return conn
}

// Redirect has an encrypted connection read and write its records on another stream than its Socket. Nobody may be using conn.
func Redirect(conn net.Conn, records io.ReadWriter) { carrierOf(conn).records = records }

// Drop closes conn at once. Closing a TLS connection in the usual way can wait seconds for a peer that does not read.
func Drop(conn net.Conn) { _ = Socket(conn).Close() }
