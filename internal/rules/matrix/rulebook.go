package matrix

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/ccl/ccl/configs"
	"github.com/ccl/ccl/internal/rules/data"
)

// A rulebook is one file of configs/rules; configs/README.md describes the fields.
type rulebook struct {
	Library        string              `yaml:"library"`
	Releases       []string            `yaml:"releases"`
	ReleaseAliases map[string]string   `yaml:"release_aliases"`
	Source         string              `yaml:"source"`
	Sources        map[string]string   `yaml:"sources"`
	Sets           map[string][]string `yaml:"sets"`
	Accepts        []rule              `yaml:"accepts"`
	Modes          []mode              `yaml:"modes"`
}

// reach limits a rule or a mode to some products and releases.
type reach struct {
	Products []string `yaml:"products"`
	Since    string   `yaml:"since"`
	Before   string   `yaml:"before"`
}

// A rule says that the calls in For, less those in Unless, must meet Only. Without Only it is a remark on those calls.
type rule struct {
	reach  `yaml:",inline"`
	For    condition  `yaml:"for"`
	Unless *condition `yaml:"unless"`
	Only   *condition `yaml:"only"`
	Reason string     `yaml:"reason"`
	Source string     `yaml:"source"`
}

// selects reports whether r is about the call.
func (r *rule) selects(t *Target, call Call) bool {
	return r.For.selects(t, call) && (r.Unless == nil || !r.Unless.selects(t, call))
}

// conditions lists those that r has.
func (r *rule) conditions() []*condition {
	return slices.DeleteFunc([]*condition{&r.For, r.Unless, r.Only}, func(c *condition) bool { return c == nil })
}

type mode struct {
	reach       `yaml:",inline"`
	Name        string   `yaml:"name"`
	Aliases     []string `yaml:"aliases"`
	Discouraged bool     `yaml:"discouraged"`
	Source      string   `yaml:"source"`
	Rules       []rule   `yaml:"rules"`
}

var loadRulebook = data.Lazy(func(name string) (*rulebook, error) { return readRulebook(configs.FS, name) })

func readRulebook(fsys fs.FS, name string) (*rulebook, error) {
	path := "rules/" + name + ".yaml"
	b, err := data.Read[rulebook](fsys, path)
	if err != nil {
		return nil, err
	}
	if err := b.prepare(name); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, nil
}

// covers reports whether r includes the product at one of b's releases.
func (b *rulebook) covers(r reach, product, release string) bool {
	at := slices.Index(b.Releases, release)
	return among(r.Products, product) && at >= slices.Index(b.Releases, r.Since) &&
		(r.Before == "" || at < slices.Index(b.Releases, r.Before))
}

// prepare checks what the schema cannot, and spells out sets and sources.
func (b *rulebook) prepare(name string) error {
	if b.Library == "" || len(b.Releases) == 0 {
		return errors.New("library and releases are required")
	}
	if err := b.checkReleases(); err != nil {
		return err
	}
	var products []string
	for _, p := range Products() {
		if p.Rules == name {
			products = append(products, p.Name)
		}
	}
	errs := []error{b.cite(&b.Source), b.prepareRules(b.Accepts, products)}
	for _, r := range b.Accepts {
		if r.Only != nil && slices.ContainsFunc(r.conditions(), (*condition).perCall) {
			errs = append(errs, fmt.Errorf("rule %q: only a mode's rules may depend on size or in_place", r.Reason))
		}
	}
	for i := range b.Modes {
		m := &b.Modes[i]
		if m.Name == "" || i == 0 && (m.Products != nil || m.Since != "" || m.Before != "") {
			errs = append(errs, errors.New("a mode needs a name, and the first, which is the default, must hold everywhere"))
		}
		errs = append(errs, b.checkReach(m.reach, products), b.cite(&m.Source), b.prepareRules(m.Rules, products))
	}
	return errors.Join(errs...)
}

func (b *rulebook) prepareRules(rules []rule, products []string) error {
	for i := range rules {
		r := &rules[i]
		err := errors.Join(b.checkReach(r.reach, products), b.cite(&r.Source))
		for _, c := range r.conditions() {
			err = errors.Join(err, c.prepare(b.Sets))
		}
		if r.Reason == "" || strings.Contains(r.Reason, "\n") {
			err = errors.Join(err, errors.New("the reason must be one line"))
		}
		if err != nil {
			return fmt.Errorf("rule %q: %w", r.Reason, err)
		}
	}
	return nil
}

func (b *rulebook) checkReach(r reach, products []string) error {
	for _, release := range []string{r.Since, r.Before} {
		if release != "" && !slices.Contains(b.Releases, release) {
			return fmt.Errorf("release %q is not listed", release)
		}
	}
	for _, p := range r.Products {
		if !slices.Contains(products, p) {
			return fmt.Errorf("product %q does not use this file", p)
		}
	}
	return nil
}

// cite replaces a key of b.Sources by its text.
func (b *rulebook) cite(source *string) error {
	text := b.Sources[*source]
	if text == "" {
		return fmt.Errorf("source %q is not listed", *source)
	}
	*source = text
	return nil
}
