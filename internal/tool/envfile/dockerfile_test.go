package envfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDockerfiles(t *testing.T) {
	for text, want := range map[string]string{
		"RUN a \\\n # why\n && b\nENV NCCL_DEBUG=\"INFO\" NCCL_ALGO=ring;allreduce:tree": "",
		"ENV NCCL_SOCKET_IFNAME =eth0\nENV PATH=${A:?x}:$PATH":                           "",

		"env NCCL_ALGO Rign":                              "2 error NCCL_ALGO",
		"ENV A=1 \\\n # NCCL_BUFFSIZE\n NCCL_BUFFSIZE=8M": "4 error NCCL_BUFFSIZE",
		"ENV NCCL_DEBUG = INFO":                           "2 error NCCL_DEBUG",
		"ENV NCCL_DEBUG='$A'":                             "2 error NCCL_DEBUG",
		"ENV NCCL_DEBGU=INFO":                             "2 warning NCCL_DEBGU",
		"ENV A 1 NCCL_DEBUG=LOUD":                         "2 not checked NCCL_DEBUG",
		"ENV NCCL_DEBUG=${A:+LOUD}":                       "2 not checked NCCL_DEBUG",
		"ARG NCCL_DEBUG=LOUD\nENV NCCL_DEBUG=$NCCL_DEBUG": "2 error NCCL_DEBUG; 3 not checked NCCL_DEBUG",
		"ONBUILD ENV NCCL_DEBUG=LOUD":                     "2 error NCCL_DEBUG",
		"RUN export NCCL_DEBUG=INFO":                      "2 warning NCCL_DEBUG",
		"RUN a && \\\n NCCL_DEBUG=LOUD b":                 "3 error NCCL_DEBUG",
		"RUN echo NCCL_DEBUG=LOUD >>/etc/nccl.conf":       "2 not checked NCCL_DEBUG",
		"RUN <<EOF\na\nNCCL_DEBUG=LOUD b\nEOF":            "4 error NCCL_DEBUG",
		"RUN cat <<EOF >a\nNCCL_DEBUG=LOUD\nEOF":          "3 not checked NCCL_DEBUG",
		"COPY <<EOF /etc/nccl.conf\nNCCL_NET='IB'\nEOF":   "3 error NCCL_NET",
		`CMD ["sh", "-c", "NCCL_DEBUG=LOUD run"]`:         "2 error NCCL_DEBUG",
		`ENTRYPOINT ["env", "NCCL_DEBUG=LOUD", "run"]`:    "2 error NCCL_DEBUG",

		"ENV NCCL_MIN_CTAS=8\nFROM other\nENV NCCL_MAX_CTAS=4": "",
		"ENV NCCL_MIN_CTAS=8\nFROM first\nENV NCCL_MAX_CTAS=4": "2 warning NCCL_MIN_CTAS",
	} {
		text = "FROM base AS first\n" + text
		assert.Equal(t, want, briefAs(t, Dockerfile, text), text)
		assert.Equal(t, want, briefAs(t, Dockerfile, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), text)
	}
	assert.Equal(t, "4 error NCCL_DEBUG", briefAs(t, Dockerfile, "# escape=`\nFROM a\nENV A=c:\\ `\n NCCL_DEBUG=LOUD"))
}

func TestWhatDockerRejects(t *testing.T) {
	for _, line := range []string{
		"NCCL_DEBUG=INFO", "ENV NCCL_DEBUG=INFO # why", "ENV NCCL_DEBUG", `ENV NCCL_DEBUG="INFO`,
		"ENV A=" + strings.Repeat(strings.Repeat("a", 1024)+"\\\n", 129),
	} {
		_, err := Check(strings.NewReader("FROM base\n"+line), Dockerfile)
		require.ErrorIs(t, err, ErrSyntax, line)
		assert.ErrorContains(t, err, "line 2: ")
	}
}
