package ccl

import (
	"log/slog"
	"strconv"
	"time"

	"github.com/ccl/ccl/internal/config"
)

// Option is a setting for [Run], [Init] or [Join]. It wins over the environment variable that it names, and an
// empty string selects the default. A bad value is [ErrInvalid]. Derived communicators inherit the settings.
type Option func(*config.Settings)

func override(variable, value string) Option {
	return func(s *config.Settings) { s.Override(variable, value) }
}

// WithBackend sets GOCCL_BACKEND: "fake", "nccl", "rccl", "mccl", "hccl", "oneccl", "gloo", or a name given to [Register].
// The default is the first of the build's tagged backends that can run, and "fake" only if it has none.
func WithBackend(name string) Option { return override("GOCCL_BACKEND", name) }

// WithLibrary sets GOCCL_LIBRARY: the path of the vendor's library, or of a compatible one.
func WithLibrary(path string) Option { return override("GOCCL_LIBRARY", path) }

// WithDevice sets GOCCL_DEVICE: the device's ordinal. The default is the rank's number on its host.
func WithDevice(ordinal int) Option { return override("GOCCL_DEVICE", strconv.Itoa(ordinal)) }

// WithTimeout sets GOCCL_TIMEOUT: the limit on joining and on each call, unless the context's deadline comes first.
// A call's time counts from its turn, after those issued before it. The default is 10 minutes, and 0 is none.
// [LimitCalls] gives some calls another limit.
func WithTimeout(d time.Duration) Option { return override("GOCCL_TIMEOUT", d.String()) }

// WithHeartbeat sets GOCCL_HEARTBEAT: the longest silence of a frozen or unreachable rank that is forgiven.
// One that stays silent counts as dead within 1.4 times that. All ranks need the same; the default is 30 seconds.
func WithHeartbeat(d time.Duration) Option { return override("GOCCL_HEARTBEAT", d.String()) }

// WithCheck sets GOCCL_CHECK: whether ranks compare each call before a vendor's library sees it, as they do by
// default. Without it a mismatch may hang, as in the vendor's own API. The fake always compares.
func WithCheck(on bool) Option { return override("GOCCL_CHECK", strconv.FormatBool(on)) }

// WithTransport sets GOCCL_TRANSPORT: "auto" (shared memory within a host, TCP between hosts) or "tcp".
func WithTransport(name string) Option { return override("GOCCL_TRANSPORT", name) }

// WithSocketIfname sets GOCCL_SOCKET_IFNAME: the network interfaces to use, in NCCL's list grammar.
// The default is the one that routes to rank 0.
func WithSocketIfname(list string) Option { return override("GOCCL_SOCKET_IFNAME", list) }

// WithPorts sets GOCCL_PORTS: a range such as "40000-40050" for every port that ccl listens on, but for one that the launcher or
// the caller names. A host needs a port for each of its ranks, and one more for rank 0. By default the system picks them.
func WithPorts(ports string) Option { return override("GOCCL_PORTS", ports) }

// WithAlgo sets GOCCL_ALGO, the algorithm of ccl's own engine:
// "auto", "ordered", "ring", "halving-doubling", "tree" or "bcube".
func WithAlgo(name string) Option { return override("GOCCL_ALGO", name) }

// WithSchedules sets GOCCL_SCHEDULES: files in MSCCL's XML, or folders of them, listed as in PATH. Each is proved when the rank
// joins, and ccl's own engine runs a call by the first that fits it. All ranks need the same files, in the same order.
func WithSchedules(list string) Option { return override("GOCCL_SCHEDULES", list) }

// WithProduct sets GOCCL_PRODUCT: the product whose rules apply, in place of the detected one.
// The fake then has only that product's calls, types and reductions. Package caps lists the products.
func WithProduct(name string) Option { return override("GOCCL_PRODUCT", name) }

// WithRelease sets GOCCL_RELEASE: the vendor's release whose rules apply, in place of the detected one.
// Without it, the fake refuses what any release of its product does.
func WithRelease(release string) Option { return override("GOCCL_RELEASE", release) }

// WithWorkload sets GOCCL_WORKLOAD: "inference", the default, or "training". Some modes serve only the first.
func WithWorkload(name string) Option { return override("GOCCL_WORKLOAD", name) }

// WithScope sets GOCCL_SCOPE, the reach of the job as the rules see it: "server", "supernode" or "cluster".
// By default it follows from the ranks' hosts.
func WithScope(name string) Option { return override("GOCCL_SCOPE", name) }

// WithPolicy sets GOCCL_POLICY, which decides the verdicts that run: "strict" (up to [Composed]),
// "vendor" (up to [Fallback], the default) or "portable" (all).
func WithPolicy(name string) Option { return override("GOCCL_POLICY", name) }

// WithToken sets GOCCL_TOKEN: the secret that each of ccl's connections must prove. A vendor's own are not covered.
// A job needs none on one host, under an MPI, or with a shared home folder. Elsewhere, joining without one fails.
func WithToken(token string) Option { return override("GOCCL_TOKEN", token) }

// WithTokenFile sets GOCCL_TOKEN_FILE: a file of up to 64 KiB that holds the token, such as a mounted Secret.
func WithTokenFile(path string) Option { return override("GOCCL_TOKEN_FILE", path) }

// WithInsecure sets GOCCL_INSECURE: whether a job that has no token runs with no secret, so that anyone who reaches
// it can join. It also turns off the default encryption.
func WithInsecure(on bool) Option { return override("GOCCL_INSECURE", strconv.FormatBool(on)) }

// WithEncrypt sets GOCCL_ENCRYPT: whether ccl's traffic between hosts uses TLS, as it does by default.
// Turning it on by name, with the transport "tcp", also encrypts within a host.
func WithEncrypt(on bool) Option { return override("GOCCL_ENCRYPT", strconv.FormatBool(on)) }

// WithTraceDir sets GOCCL_TRACE_DIR: the folder to which each rank writes its flight record on a failure.
func WithTraceDir(path string) Option { return override("GOCCL_TRACE_DIR", path) }

// WithTraceWhen sets GOCCL_TRACE_WHEN: "failure", the default, or "close", with which each communicator also writes its flight
// record when it is closed. That is for "ccl caps --trace", and for finding the slowest rank of a job that goes well.
func WithTraceWhen(when string) Option { return override("GOCCL_TRACE_WHEN", when) }

// WithTraceSignal sets GOCCL_TRACE_SIGNAL: "USR1", "USR2", "HUP" or "QUIT". On that signal every communicator of the process
// writes its flight record to the folder of [WithTraceDir], and goes on. By default there is none.
func WithTraceSignal(name string) Option { return override("GOCCL_TRACE_SIGNAL", name) }

// WithName sets GOCCL_NAME: the communicator's name in the vendor's logs, equal on all ranks.
// It has up to 64 letters, digits, dots, dashes and underscores. The default is made up.
func WithName(name string) Option { return override("GOCCL_NAME", name) }

// WithBufferSize sets GOCCL_BUFFER_SIZE: the bytes in HCCL's own buffer, of which each communicator holds two.
// It is equal on all ranks, and at least 1 MiB. The default is HCCL's. Other libraries do not read it.
func WithBufferSize(bytes int) Option { return override("GOCCL_BUFFER_SIZE", strconv.Itoa(bytes)) }

// WithAbortDevice sets GOCCL_ABORT_DEVICE: whether a broken communicator on Ascend is aborted even while the
// process's other communicators have work running, which breaks them too. By default it is not.
func WithAbortDevice(on bool) Option { return override("GOCCL_ABORT_DEVICE", strconv.FormatBool(on)) }

// WithMode sets HCCL_OP_EXPANSION_MODE, such as "AIV". Only Ascend products have modes.
func WithMode(mode string) Option { return override("HCCL_OP_EXPANSION_MODE", mode) }

// WithDeterministic sets HCCL_DETERMINISTIC. Only Ascend products read it.
func WithDeterministic(on bool) Option { return override("HCCL_DETERMINISTIC", strconv.FormatBool(on)) }

// WithLogger sets where warnings and debug messages go. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(s *config.Settings) { s.Logger = logger } }
