package envcheck

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// findings checks an environment whose entries are joined by " & ".
func findings(environ string) string {
	var lines []string
	for _, f := range Environ(strings.Split(environ, " & ")) {
		lines = append(lines, f.String())
	}
	return strings.Join(lines, "\n")
}

func TestGoodSettings(t *testing.T) {
	for _, environ := range []string{
		"MCCL_BUFFSIZE=0x800000", "MCCL_BUFFSIZE=", "MCCL_FAST_WRITE_BACK=-2", "MCCL_PCIE_BUFFER_MODE=-1", "MCCL_IB_DISABLE=01",
		"MCCL_FC_BYTE_LIMIT=18446744073709551615", "MCCL_HFC_EP4_KERNEL_LIMIT=0x7fffffffffffffff", "MCCL_FC_MAX_BLOCKS=0",
		"MCCL_PROTO=^ll128", "MCCL_ALGO=ring,Tree", "MCCL_DEBUG=info", "MCCL_DEBUG_SUBSYS=^ALLOC", "MCCL_DEBUG_FILE=log.%h.%p",
		"MCCL_P2P_LEVEL=MetaXLink", "MCCL_P2P_LEVEL=2", "MCCL_NET_GDR_LEVEL=9", "MCCL_MIN_NRINGS=4", "MCCL_MAX_NCHANNELS=64",
		"MCCL_RINGS=0 1|1 0|0 1 2 3|3 2 1 0|N0 0 2 3 1|N2 7 6 5 4 3 2 1 0 N1", "MCCL_RINGS=0 P1",
		"MCCL_IB_HCA=^=mlx5_0:1,mlx5_1", "MCCL_SOCKET_IFNAME==eth0.100,ib", "FORCE_ACTIVE_WAIT=-1", "MXLOG_LEVEL=off",
		"MACA_VISIBLE_DEVICES=S0,s2", "MACA_VISIBLE_DEVICES=GPU-ad23670d-a40e-6b86-6fc3-c44a2cc92c7e",
		"MCCL_MIN_NCHANNELS=8 & MCCL_MAX_NCHANNELS=-2", "MCCL_MIN_NCHANNELS=9 & MCCL_MAX_NCHANNELS=10",
		"NCCL_ALGO=ring,collnetdirect;allreduce:^tree", "NCCL_IB_HCA==mlx5_0::0:1", "NCCL_P2P_LEVEL=NVL",
		"NCCL_CTA_POLICY=efficiency|ZERO", "NCCL_CTA_POLICY=2", "NCCL_NETDEVS_POLICY=max:2", "NCCL_IB_ADDR_RANGE=fd00::/8",
		"NCCL_RAS_ADDR=[::1]:28028", "NCCL_SET_THREAD_NAME=TRUE", "NCCL_NVLS_CHUNKSIZE=0x20000", "RCCL_GDR_FLUSH_DISABLE=1",
		"HCCL_ALGO=level0:NA;level1:H-D_R", "HCCL_ALGO=allreduce=level0:NA;level1:ring/allgather=level0:NA;level1:NB",
		"HCCL_EXEC_TIMEOUT=0.05 & HCCL_OP_EXPANSION_MODE=AIV", "HCCL_DETERMINISTIC=TRUE", "HCCL_IF_IP=fe80::1", "HCCL_RDMA_TC=132",
		"HCCL_HOST_SOCKET_PORT_RANGE=60000,60050-60100", "HCCL_NPU_SOCKET_PORT_RANGE=auto", "HCCL_OP_RETRY_ENABLE=L1:1, L2:0",
		"HCCL_INTRA_PCIE_ENABLE=0 & HCCL_INTRA_ROCE_ENABLE=0", "HCCL_INTRA_ROCE_ENABLE=1",
		"GOCCL_PRODUCT=atlas-a2 & HCCL_OP_EXPANSION_MODE=HOST_TS",
		"GOCCL_PRODUCT=ascend-950pr & HCCL_OP_EXPANSION_MODE=AIV & HCCL_DETERMINISTIC=true",
		"GOCCL_PRODUCT=nvidia & HCCL_OP_EXPANSION_MODE=AIV",
		// Other programs' variables, and vendors' that no catalogue has.
		"PATH=/bin", "DEBUG=1", "CCL_ALGO=x", "CCL_TIMEOUT=1", "ECCL_DEBUG=x", "MSCCL_DEBUG=x", "CUDA_VISIBLE_DEVICES=x",
		"MUSA_VISIBLE_DEVICES=x", "TORCH_NCCL_DEBUG=x", "MACA_PATH=/opt/maca", "NCCL_HOME=/x", "NCCL_VERSION=2", "LOG_LEVEL=x",
		"NCCL_FASTRAK_NUM_FLOWS=2", "MCCL_IB_TC=106", "HCCL_COMM_ID=x", "=C:=x", "", "_",
	} {
		assert.Empty(t, findings(environ), environ)
	}
}

func TestErrors(t *testing.T) {
	for environ, want := range map[string]string{
		"MCCL_BUFFSIZE=8M":                        `"8M" would be read as 8`,
		"MCCL_BUFFSIZE=1_000":                     "would be read as 1",
		"MCCL_BUFFSIZE=010":                       "octal",
		"MCCL_BUFFSIZE=08":                        "octal",
		"MCCL_BUFFSIZE=99999999999999999999":      "too large",
		"MCCL_BUFFSIZE=８":                         "not valid",
		"MCCL_P2P_DISABLE=true":                   "takes 0, 1",
		"MCCL_CROSS_NIC=3":                        "takes 0, 1, 2",
		"MCCL_FC_BYTE_LIMIT=-1":                   "unsigned",
		"MCCL_MAX_NCHANNELS=0":                    "from 1",
		"MCCL_MAX_NRINGS=many":                    "not valid",
		"MCCL_DEBUG=3":                            "VERSION",
		"MCCL_DEBUG=INFO\r":                       `"INFO\r"`,
		"MCCL_PROTO=LL,^Simple":                   `"^Simple"`,
		"MCCL_ALGO=NVLS":                          "CollnetChain",
		"MCCL_ALGO=^":                             "empty",
		"MCCL_P2P_LEVEL=NVL":                      "MetaXLink",
		"MCCL_P2P_LEVEL=-1":                       "LOC",
		"MCCL_DEBUG_FILE=~/log":                   "does not expand",
		"MCCL_RINGS=0,1":                          "not valid",
		"MCCL_RINGS=0 1 1":                        "GPU 1 twice",
		"MCCL_RINGS=0 1||1 0":                     "ring 2 has no GPU",
		"MCCL_DF16_RINGS=0 16":                    "0 to 15",
		"MCCL_IB_HCA==^mlx5":                      "not valid",
		"MCCL_IB_HCA=mlx5_0:x":                    "not valid",
		"MCCL_IB_HCA=mlx5_0:1:0":                  "not valid",
		"MCCL_IB_HCA=mlx5_0，mlx5_1":               "not valid",
		"MCCL_SOCKET_IFNAME=eth0, eth1":           "not valid",
		"NCCL_SOCKET_IFNAME=10.0.0.1":             "is an address",
		"MACA_VISIBLE_DEVICES=0,1。":               "not valid",
		"MACA_VISIBLE_DEVICES=0,0":                "twice",
		"NCCL_P2P_NET_CHUNKSIZE=512K":             "would be read as 512",
		"NCCL_NVLS_CHUNKSIZE=1M":                  "would be read as 1",
		"NCCL_IB_MERGE_NICS=true":                 "would be read as 0",
		"NCCL_CTA_POLICY=3":                       "joined by |",
		"NCCL_CTA_POLICY=ZERO,EFFICIENCY":         "joined by |",
		"NCCL_NETDEVS_POLICY=MAX:0":               "MAX: and a number",
		"NCCL_IB_ADDR_RANGE=10.0.0.1":             "subnet",
		"NCCL_RAS_ADDR=28028":                     "host:port",
		"NCCL_P2P_LEVEL=sys":                      "must be spelt SYS",
		"NCCL_ALGO=Ring;Tree":                     "needs a call",
		"HCCL_OP_EXPANSION_MODE=aiv":              "must be spelt AIV",
		"HCCL_DETERMINISTIC=1":                    "false, true, strict",
		"HCCL_CONNECT_TIMEOUT=60":                 "120 to 7200",
		"HCCL_BUFFSIZE=0x10":                      "not valid",
		"HCCL_EXEC_TIMEOUT=0.005":                 "two decimals",
		"HCCL_RDMA_TC=130":                        "multiples of 4",
		"HCCL_IF_IP=host":                         "address",
		"HCCL_ALGO=ring":                          "not valid",
		"HCCL_ALGO=level0:NA;level1:Ring":         "must be spelt ring",
		"HCCL_ALGO=level1:NB;level1:NB":           "twice",
		"HCCL_ALGO=level2:pairwise":               "not one of",
		"HCCL_OP_RETRY_PARAMS=MaxCnt:11":          "1 to 10",
		"HCCL_HOST_SOCKET_PORT_RANGE=60050-60000": "not valid",
		"HCCL_NPU_SOCKET_PORT_RANGE=65536":        "not valid",
		"HCCL_INTRA_PCIE_ENABLE=0":                "unless",
		"GOCCL_PRODUCT=a2":                        "atlas-a2",
		"GOCCL_RELEASE=new":                       "version",

		"HCCL_INTRA_ROCE_ENABLE=1 & HCCL_INTRA_PCIE_ENABLE=1":                         "together",
		"HCCL_RDMA_TIMEOUT=24 & GOCCL_PRODUCT=atlas-a3":                               "5 to 20",
		"GOCCL_RELEASE=8.5 & GOCCL_PRODUCT=ascend-950dt":                              "older",
		"HCCL_OP_EXPANSION_MODE=CCU_MS & GOCCL_PRODUCT=ascend-950pr":                  "CCU_SCHED",
		"HCCL_OP_EXPANSION_MODE=HOST_TS & GOCCL_PRODUCT=atlas-a2 & GOCCL_RELEASE=8.1": "HOST, AIV",
	} {
		assertOne(t, Error, environ, want)
	}
}

func TestWarnings(t *testing.T) {
	for environ, want := range map[string]string{
		"MCCL_DEBGU=INFO":                      "mean MCCL_DEBUG?",
		"mccl_debug=INFO":                      "mean MCCL_DEBUG?",
		"MCLL_DEBUG=INFO":                      "mean MCCL_DEBUG?",
		"MCCL_BUFFER_SIZE=1":                   "mean MCCL_BUFFSIZE?",
		"MCCL_MIN_CHANNELS=1":                  "mean MCCL_MIN_NCHANNELS?",
		"NCCL_DISABLE_IB=1":                    "mean NCCL_IB_DISABLE?",
		"NCCL_IB_ADAPTIVE_ROUTNG=1":            "mean NCCL_IB_ADAPTIVE_ROUTING?",
		"RCCL_DEBUG=INFO":                      "mean NCCL_DEBUG?",
		"MACA_VISIBLE_DEVICE=0":                "mean MACA_VISIBLE_DEVICES?",
		"FORCE_ACTIV_WAIT=2":                   "mean FORCE_ACTIVE_WAIT?",
		"HCCL_OP_EXPANTION_MODE=x":             "mean HCCL_OP_EXPANSION_MODE?",
		"GOCCL_COLOUR=1":                       "no such variable",
		"MCCL_MIN_NCHANNELS=100":               "clamps 100 to 64",
		"MCCL_MAX_NCHANNELS=-1":                "clamps -1 to 0",
		"MCCL_P2P_LEVEL=sys":                   "may mind letter case",
		"MCCL_IB_HCA=mlx5_0,":                  "empty item",
		"NCCL_COMM_BLOCKING=1":                 "aborted",
		"GOCCL_ENCRYPT=on & GOCCL_INSECURE=on": "GOCCL_TOKEN",
		"MCCL_DF16_RINGS=0 1 2 3 4":            "ring 1 lacks GPU 5, 6",

		"MCCL_MIN_NRINGS=64 & MCCL_MIN_NCHANNELS=2 & MCCL_MAX_NCHANNELS=4": "MCCL_MIN_NCHANNELS overrides",
		"MCCL_MIN_NCHANNELS=16 & MCCL_MAX_NCHANNELS=8":                     "above",
		"MCCL_MIN_NRINGS=0x10 & MCCL_MAX_NRINGS=8":                         "above",
		"MCCL_MAX_NCHANNELS=48 & MCCL_EXT_CCL_ENABLE=1":                    "clamps it to 32",
		"HCCL_OP_EXPANSION_MODE=AIV & HCCL_DETERMINISTIC=True":             "HCCL_DETERMINISTIC takes priority",
		"HCCL_OP_EXPANSION_MODE=HOST & GOCCL_PRODUCT=atlas-a3":             "discouraged",
		"HCCL_EXEC_TIMEOUT=1800 & HCCL_OP_EXPANSION_MODE=AIV":              "1091",
		"HCCL_SOCKET_IFNAME=eth & HCCL_IF_IP=10.0.0.1":                     "overrides",
	} {
		assertOne(t, Warning, environ, want)
	}
}

// assertOne expects a single finding, on the first variable.
func assertOne(t *testing.T, severity Severity, environ, text string) {
	t.Helper()
	name, _, _ := strings.Cut(environ, "=")
	got := findings(environ)
	assert.Regexp(t, "^"+string(severity)+": "+name+": [^\n]*$", got, environ)
	assert.Contains(t, got, text, environ)
}

func TestAnyValueGivesShortPrintableFindings(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"0", "1", "-", "x", "N", ",", "|", ":", ";", "=", "^", "/", ".", " ", "\n", "\x1b", "\xff", "level1", "L1", "GPU-",
		strings.Repeat("9", 5000),
	})
	names := Names()
	rapid.Check(t, func(t *rapid.T) {
		value := strings.Join(rapid.SliceOfN(piece, 0, 6).Draw(t, "value"), "")
		var environ []string
		for _, name := range names {
			environ = append(environ, name+"="+value)
		}
		for _, f := range Environ(environ) {
			if len(f.Text) > 700 || strings.ContainsAny(f.Text, "\n\x1b") {
				t.Fatalf("%q", f)
			}
		}
	})
}

func TestLogTellsOfOneVendorOnce(t *testing.T) {
	logged.Clear()
	environ := []string{"NCCL_DEBUG=LOUD", "MCCL_DEBUG=LOUD", "HCCL_OP_EXPANSION_MODE=HOST"}
	log := func(backend, product string) string {
		var out bytes.Buffer
		Log(slog.New(slog.NewTextHandler(&out, nil)), backend, product, environ)
		return out.String()
	}
	require.Empty(t, log("fake", ""))
	require.Empty(t, log("gloo", "gloo"))
	assert.Regexp(t, "^[^\n]*WARN[^\n]*NCCL_DEBUG[^\n]*\n$", log("rccl", "amd"))
	assert.Empty(t, log("nccl", "nvidia"))
	assert.Regexp(t, "^[^\n]*MCCL_DEBUG[^\n]*\n$", log("fake", "MetaX"))
	assert.Empty(t, log("fake", "atlas-a2"))
	assert.Contains(t, log("hccl", "atlas-a3"), "discouraged")
}
