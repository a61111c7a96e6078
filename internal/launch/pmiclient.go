package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
)

// maxPMILine is the longest reply that is read.
const maxPMILine = 4096

// pmiClient speaks PMI-1, where each request and reply is a line of key=value fields. Values cannot hold spaces.
type pmiClient struct {
	conn    net.Conn
	replies *bufio.Reader
	kvs     string // the name of the job's key-value space
}

// converse runs talk between init and finalize, and closes conn. Hydra ends a job whose rank exits between the two.
func converse(ctx context.Context, conn net.Conn, talk func(*pmiClient) error) error {
	defer conn.Close()
	defer closeWhenDone(ctx, conn)()
	c := &pmiClient{conn: conn, replies: bufio.NewReaderSize(conn, maxPMILine)}
	if _, err := c.call("init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return err
	}
	reply, err := c.call("get_my_kvsname", "my_kvsname")
	if err != nil {
		return err
	}
	c.kvs = reply["kvsname"]
	if err := talk(c); err != nil {
		return err
	}
	_, err = c.call("finalize", "finalize_ack")
	return err
}

func (c *pmiClient) put(key, value string) error {
	_, err := c.call("put kvsname="+c.kvs+" key="+key+" value="+value, "put_result")
	return err
}

func (c *pmiClient) barrier() error {
	_, err := c.call("barrier_in", "barrier_out")
	return err
}

func (c *pmiClient) get(key string) (string, error) {
	reply, err := c.call("get kvsname="+c.kvs+" key="+key, "get_result")
	return reply["value"], err
}

func (c *pmiClient) call(request, want string) (map[string]string, error) {
	command, _, _ := strings.Cut(request, " ")
	if _, err := fmt.Fprintf(c.conn, "cmd=%s\n", request); err != nil {
		return nil, fmt.Errorf("sending %s: %w", command, err)
	}
	line, err := c.replies.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, fmt.Errorf("the reply to %s is over the limit of %d bytes", command, maxPMILine)
	}
	if err != nil {
		return nil, fmt.Errorf("no reply to %s: %w", command, err)
	}
	reply := map[string]string{}
	for field := range strings.FieldsSeq(string(line)) {
		key, value, _ := strings.Cut(field, "=")
		reply[key] = value
	}
	if rc, given := reply["rc"]; reply["cmd"] != want || given && rc != "0" {
		return nil, fmt.Errorf("%s was answered with %.200q", command, strings.TrimSpace(string(line)))
	}
	return reply, nil
}
