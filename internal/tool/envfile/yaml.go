package envfile

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// maxSteps limits the work on a YAML file, whose aliases can repeat its parts any number of times.
const maxSteps = 2_000_000

// A dialect says whose rules hold for the values in a document.
type dialect int

const (
	otherYAML dialect = iota
	kubernetes
	compose
)

// A manifest walks the documents of a YAML file. Operators put their pods in places of their own, so it looks everywhere.
type manifest struct {
	reader
	places  *places
	dialect dialect
	done    map[*yaml.Node]bool // nodes that a rule has read
	steps   int
}

func (r reader) yaml(text string) error {
	r.templated = true
	m := manifest{reader: r, places: &places{text: text}, done: map[*yaml.Node]bool{}}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			if m.steps == 0 { // as when the command before a pipe has failed
				m.report(envcheck.Unchecked, &yaml.Node{Line: 1}, "", "the file describes nothing")
			}
			return nil
		} else if err != nil {
			reason := strings.TrimPrefix(err.Error(), "yaml: ")
			if strings.Contains(text, "{{") || strings.Contains(text, "{%") {
				reason += "; render a template first, as with helm template"
			}
			return fmt.Errorf("%w YAML: %.300s", ErrSyntax, reason)
		}
		for _, root := range document.Content {
			m.document(root)
		}
		if m.steps > maxSteps {
			return fmt.Errorf("its aliases expand to more than the limit of %d entries", maxSteps)
		}
	}
}

func (m *manifest) document(root *yaml.Node) {
	switch top := m.entries(root); {
	case top.get("apiVersion") != nil && top.get("kind") != nil:
		m.dialect = kubernetes
	case top.get("services") != nil && top.get("services").Kind == yaml.MappingNode:
		m.dialect = compose
		for _, service := range m.entries(top.get("services")) {
			m.otherFields(m.entries(service.value), "environment", "command", "entrypoint", "labels", "annotations")
		}
	case root.ShortTag() != "!!null":
		m.spend(1)
		m.dialect = otherYAML
		m.report(envcheck.Unchecked, root, "", "this document is neither Kubernetes nor Compose, so only the forms of those are read")
	}
	m.walk(root, "")
}

// walk checks a node and all below it. under is the nearest key above it.
func (m *manifest) walk(n *yaml.Node, under string) {
	switch {
	case m.steps > maxSteps:
	case n.Kind == yaml.ScalarNode && !m.done[n]:
		m.text(n, "")
	case n.Kind == yaml.SequenceNode:
		m.loose(n)
		for _, item := range n.Content {
			m.walk(item, under)
		}
	case n.Kind == yaml.MappingNode:
		m.object(m.entries(n), under)
		m.loose(n)
		seen := map[string]bool{}
		for pair := range slices.Chunk(n.Content, 2) {
			key := pair[0].Value
			if seen[key] && (m.checker.Knows(key) || slices.Contains([]string{"name", "value", "env", "environment"}, key)) {
				m.report(envcheck.Warning, pair[0], "", "the key "+key+" is repeated, so one of its values is lost")
			}
			seen[key] = true
			m.walk(pair[0], under)
			m.walk(pair[1], key)
		}
	}
}

// text checks a scalar as a file in this format. With none, it only reports the variables that it mentions.
func (m *manifest) text(n *yaml.Node, format Format) {
	m.done[n] = true
	if !m.spend(len(n.Value)/8) || !strings.Contains(n.Value, "_") {
		return
	}
	locate, value := m.places.within(n.Line), n.Value
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		locate = m.places.from(n.Line + 1)
	}
	if m.dialect == compose {
		value = strings.ReplaceAll(value, "$$", "$")
	}
	if format == Conf && (strings.Contains(value, "{{") || strings.Contains(value, "${")) {
		format = ""
	}
	m.inside(value, format, locate)
}

func (m *manifest) report(severity envcheck.Severity, at *yaml.Node, name, text string) {
	m.checker.Report(envcheck.Finding{Severity: severity, Line: at.Line, Name: name, Text: text})
}

func (m *manifest) spend(steps int) bool {
	m.steps += steps
	return m.steps <= maxSteps
}

// resolve follows an alias.
func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// items returns the items of a sequence, with aliases followed.
func (m *manifest) items(n *yaml.Node) (items []*yaml.Node) {
	if n != nil && n.Kind == yaml.SequenceNode && m.spend(len(n.Content)) {
		for _, item := range n.Content {
			items = append(items, resolve(item))
		}
	}
	return items
}

// entries are a mapping's keys and values, with aliases followed. Of two with one key, the later counts.
type entries []entry

type entry struct{ key, value *yaml.Node }

func (es entries) get(key string) *yaml.Node {
	for _, e := range slices.Backward(es) {
		if e.key.Value == key {
			return e.value
		}
	}
	return nil
}

// entries returns a mapping's own entries, after those that << merges into it.
// Decoding would do the same, but loses the lines and takes time in the square of the keys.
func (m *manifest) entries(n *yaml.Node) (all entries) {
	merged := map[*yaml.Node]bool{}
	var add func(n *yaml.Node)
	add = func(n *yaml.Node) { // in order of precedence
		if n == nil || n.Kind != yaml.MappingNode || merged[n] || !m.spend(1+len(n.Content)/2) {
			return
		}
		merged[n] = true
		var bases []*yaml.Node
		for i := len(n.Content) - 2; i >= 0; i -= 2 {
			if key, value := resolve(n.Content[i]), resolve(n.Content[i+1]); key.ShortTag() == "!!merge" {
				bases = append(append(bases, value), m.items(value)...)
			} else {
				all = append(all, entry{key, value})
			}
		}
		for _, base := range bases {
			add(base)
		}
	}
	add(n)
	slices.Reverse(all)
	return all
}
