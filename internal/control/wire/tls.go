package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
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
	return bind(tls.Server(conn, config))
}

func secureClient(conn net.Conn) (net.Conn, []byte, error) {
	return bind(tls.Client(conn, &tls.Config{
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

// Drop closes conn at once. Closing a TLS connection in the usual way can wait seconds for a peer that does not read.
func Drop(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}
