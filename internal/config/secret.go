package config

import (
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/secret"
)

// resolveSecurity reads the token's file, and settles what is encrypted.
func (s *Settings) resolveSecurity() error {
	_, tokenIsOption := s.overrides["GOCCL_TOKEN"]
	_, fileIsOption := s.overrides["GOCCL_TOKEN_FILE"]
	if s.tokenFile != "" && (s.Token == "" || fileIsOption && !tokenIsOption) {
		var err error
		if s.Token, err = secret.Read(s.tokenFile); err != nil {
			return fmt.Errorf("%w: GOCCL_TOKEN_FILE cannot be used: %w", hal.ErrInvalid, err)
		}
	}
	given, _ := s.lookup("GOCCL_ENCRYPT")
	switch {
	case given == "":
		s.Encrypt = !s.Insecure && s.Host == nil // ranks that only pose as several hosts use no network
	case s.Encrypt && s.Insecure && s.Token == "":
		return fmt.Errorf("%w: GOCCL_ENCRYPT is on, which needs a secret, and GOCCL_INSECURE is on; unset one of them", hal.ErrInvalid)
	default:
		s.EncryptLocal = s.Encrypt && s.Transport == "tcp"
	}
	return nil
}
