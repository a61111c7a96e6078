package lower

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// ProductRules returns the rules of a library that has every call that its product should. If t names no release, a call
// must pass all those that have t's mode. Errors wrap hal.ErrInvalid.
func ProductRules(t matrix.Target, policy string) (*Rules, error) {
	c := Capabilities{Target: t, Policy: policy, Offers: bytes.Repeat([]byte{0xff}, (calls+7)/8), AnyRelease: t.Release == ""}
	profile, err := matrix.Resolve(t)
	if err != nil && c.AnyRelease {
		if having := releasesWithMode(t); having != nil {
			profile, err = having[0], nil
		}
	}
	if err != nil {
		return nil, err
	}
	c.Target = profile.Target
	return NewRules(c)
}

// releasesWithMode resolves t in each release of its product in which it is valid, oldest first.
func releasesWithMode(t matrix.Target) (profiles []*matrix.Profile) {
	product, err := matrix.FindProduct(t.Product)
	if err != nil {
		return nil
	}
	for _, t.Release = range product.Releases() {
		if p, err := matrix.Resolve(t); err == nil {
			profiles = append(profiles, p)
		}
	}
	return profiles
}

func (r *Rules) addLaterReleases() error {
	own := r.profiles[0].Target
	all := releasesWithMode(own)
	for _, p := range all[1+slices.IndexFunc(all, func(p *matrix.Profile) bool { return p.Target.Release == own.Release }):] {
		later, err := ProductRules(p.Target, r.capabilities.Policy)
		if err != nil {
			return err
		}
		r.releases = append(r.releases, later)
	}
	return nil
}

// Releases names the releases that a call must pass, as in "CANN 8.1".
func (r *Rules) Releases() (names []string) {
	for _, release := range r.releases {
		names = append(names, release.profiles[0].Library())
	}
	return names
}

// Ruling is the worst that any release makes of a call.
type Ruling struct {
	Verdict  caps.Verdict
	Refused  bool
	Releases []string // all that refuse it, or else all that give this verdict
	Reason   string
	Instead  string // the nearest call or setting that does better, if there is one
}

// Rule gives the grounds for what Check says of op, which is not empty.
func (r *Rules) Rule(op *hal.Op, use Use) Ruling {
	var worst Ruling
	for i, release := range r.releases {
		verdict, why := release.decide(op, use)
		refused := why.Reason != ""
		order := cmp.Or(bit(refused)-bit(worst.Refused), severity(verdict)-severity(worst.Verdict))
		if i == 0 || order > 0 {
			if _, answer := release.judge(op, use); !refused {
				why = objection{answer.Reason, answer.Instead}
			}
			if !worst.Refused {
				worst.Releases = nil
			}
			worst.Verdict, worst.Refused, worst.Reason, worst.Instead = verdict, refused, why.Reason, why.Instead
		}
		if i == 0 || order >= 0 || refused {
			worst.Releases = append(worst.Releases, release.profiles[0].Library())
		}
	}
	return worst
}
