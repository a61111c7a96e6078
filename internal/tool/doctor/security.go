package doctor

import (
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/control/secret"
	"github.com/ccl/ccl/internal/launch"
)

// describeTransport words what would carry the selected backend's data, and whether that is encrypted.
func (e *exam) describeTransport(s *config.Settings) {
	within, between := "not encrypted", "not encrypted"
	if s.EncryptLocal {
		within = "encrypted"
	}
	if s.Encrypt {
		between = "encrypted"
	}
	switch {
	case e.Selected == "":
	case e.Selected == "fake" && s.Transport != "tcp":
		e.Transport = "shared memory within a host; TCP between hosts, " + between
	case e.Selected == "fake" || e.Selected == "gloo":
		e.Transport = "TCP within a host, " + within + "; TCP between hosts, " + between
	default:
		e.Transport = e.Selected + "'s own, which ccl cannot encrypt; ccl's TCP between hosts, " + between
	}
}

// describeSecret says where the job's secret would come from.
func (e *exam) describeSecret(s *config.Settings) {
	job, _, _ := launch.Detect(e.getenv) // checkJob reports a failure
	token, _, err := job.Secret(e.getenv)
	_, carried := job.Meet.(control.SecretCarrier)
	switch {
	case s.Token != "":
		e.Secret = "the token that is set"
	case s.Insecure:
		e.Secret = "none"
		e.add(Note, "GOCCL_INSECURE", "anyone who can reach rank 0 may join the job and receive its data", "unset it, unless the network is yours alone")
	case err != nil:
		e.Secret = "none"
	case token != "" || carried:
		e.Secret = "new for each job, through the launcher"
	default:
		e.Secret = "new for each job; other hosts need a token"
		if path, err := secret.UserPath(); err == nil {
			e.Secret = "new for each job; other hosts need the same " + path
		}
	}
}
