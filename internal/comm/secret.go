package comm

import (
	"os"

	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/launch"
)

// JoinConfig is ControlConfig for a job of processes, which has a secret unless the settings ask for none.
// job.LocalRank is the result of DefaultDevice.
func (p *Setup) JoinConfig(job launch.Job) (cfg control.Config, err error) {
	cfg = p.ControlConfig(job.Rank, job.ID)
	cfg.Device = job.LocalRank
	if cfg.Token == "" && !p.Settings.Insecure {
		cfg.Token, cfg.Default, err = job.Secret(os.Getenv)
	}
	return cfg, err
}

// Encrypted reports whether TCP between some of the communicator's ranks uses TLS.
func (c *Comm) Encrypted() bool { return c.group.Encrypted() }
