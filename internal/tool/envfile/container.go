package envfile

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// object checks a mapping that describes a container, a Compose service, a ConfigMap or a Secret.
func (m *manifest) object(fields entries, under string) {
	if kind := fields.get("kind"); kind != nil && (kind.Value == "ConfigMap" || kind.Value == "Secret") {
		m.checker.Part(func() {
			m.data(fields.get("data"), kind.Value == "Secret")
			m.data(fields.get("stringData"), false)
		})
		return
	}
	container := m.dialect == kubernetes && slices.Contains([]string{"containers", "initContainers", "ephemeralContainers"}, under)
	if container {
		m.otherFields(fields, "env", "command", "args")
	} else if env := fields.get("env"); env != nil && m.dialect == kubernetes && under == "spec" && fields.get("containers") != nil {
		m.misplacedWithin(env, "a pod has no env of its own; move it into a container")
	}
	scope := m.checker.Part
	if (container || m.dialect == compose) && !slices.ContainsFunc(fields, func(e entry) bool {
		return slices.Contains([]string{"envFrom", "env_file", "extends"}, e.key.Value)
	}) {
		scope = m.checker.Command
	}
	scope(func() {
		if env := fields.get("env"); env != nil && container {
			m.containerEnv(env)
		}
		if env := fields.get("environment"); env != nil && m.dialect == compose {
			m.serviceEnv(env)
		}
		m.command(fields)
	})
}

// containerEnv checks the env of a Kubernetes container, which can only be a list of name and value.
func (m *manifest) containerEnv(env *yaml.Node) {
	const form = "Kubernetes takes env only as a list whose items have a name and a value"
	m.done[env] = true
	m.misplaced(env, form)
	for _, item := range m.items(env) {
		if !m.namedValue(item, true) {
			m.misplaced(item, form)
		}
	}
}

// serviceEnv checks the environment of a Compose service, which is a mapping or a list of NAME=value.
func (m *manifest) serviceEnv(env *yaml.Node) {
	m.done[env] = true
	for _, e := range m.entries(env) {
		m.assign(e.key, e.key.Value, e.value, false)
	}
	for _, item := range m.items(env) {
		if item.Kind != yaml.ScalarNode {
			m.misplaced(item, "Compose takes a list only of NAME=value; write that, or drop the dashes")
		} else if name, value, assigns := strings.Cut(item.Value, "="); assigns {
			m.listed(item, name, value)
		} else {
			m.assign(item, name, &yaml.Node{Kind: yaml.ScalarNode}, false) // as a key without a value
		}
	}
}

// otherFields reports the variables in fields of a container or a service that set none, such as a misspelt one.
// The first of the allowed fields is the usual place.
func (m *manifest) otherFields(fields entries, allowed ...string) {
	for _, e := range fields {
		if key := e.key.Value; e.value.Kind != yaml.ScalarNode && !slices.Contains(allowed, key) && !strings.HasPrefix(key, "x-") {
			m.misplacedWithin(e.value, fmt.Sprintf("the field %.40q sets no variables; put them under %s", key, allowed[0]))
		}
	}
}

// misplacedWithin is as misplaced, for a mapping or the items of a list.
func (m *manifest) misplacedWithin(n *yaml.Node, text string) {
	for _, node := range append(m.items(n), n) {
		m.misplaced(node, text)
	}
}

// misplaced reports the variables in a scalar or a mapping whose form the platform rejects.
func (m *manifest) misplaced(n *yaml.Node, text string) {
	nodes := []*yaml.Node{n}
	for _, e := range m.entries(n) {
		nodes = append(nodes, e.key, e.value)
	}
	for _, node := range nodes {
		if name, _, _ := strings.Cut(node.Value, "="); m.checker.Knows(name) {
			m.done[n], m.done[node] = true, true
			m.report(envcheck.Error, node, name, text)
		}
	}
}

// data checks a ConfigMap's or a Secret's entries, each of which is a variable or a file.
func (m *manifest) data(data *yaml.Node, encoded bool) {
	m.done[data] = true
	for _, e := range m.entries(data) {
		name, value := e.key.Value, e.value
		if encoded {
			plain, err := base64.StdEncoding.DecodeString(value.Value)
			if !m.spend(len(plain)/8) || err != nil {
				continue
			}
			value = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: string(plain), Line: value.Line}
		}
		if !strings.Contains(name, ".") {
			m.assign(e.key, name, value, true)
		} else if format := FormatOf(name); format != YAML && (format != Shell || strings.HasSuffix(name, "sh")) {
			m.text(value, format)
		}
	}
}

// command checks the script that a container's command has a shell run. Other arguments are left to loose.
func (m *manifest) command(fields entries) {
	var nodes []*yaml.Node
	var args []string
	for _, key := range []string{"entrypoint", "command", "args"} {
		n := fields.get(key)
		if n != nil && n.Kind == yaml.ScalarNode && m.dialect == compose { // Compose splits it as a shell would
			m.text(n, Shell)
		}
		for _, item := range m.items(n) {
			nodes, args = append(nodes, item), append(args, item.Value)
		}
	}
	if i := scriptArgument(args); i >= 0 && nodes[i].Kind == yaml.ScalarNode {
		m.text(nodes[i], Shell)
	}
}

var upperCase = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)

// loose checks what looks like assignments in a collection that no other rule has read, such as an operator's own field.
func (m *manifest) loose(n *yaml.Node) {
	if m.done[n] {
		return
	}
	m.checker.Part(func() {
		for _, e := range m.entries(n) {
			if upperCase.MatchString(e.key.Value) {
				m.assign(e.key, e.key.Value, e.value, false)
			}
		}
		for _, item := range m.items(n) {
			if name, value, ok := plainAssignment(item.Value); !ok {
				m.namedValue(item, false)
			} else if !m.done[item] {
				m.listed(item, name, value)
			}
		}
	})
}

// namedValue checks an item with a name and a value, and reports whether it is one.
func (m *manifest) namedValue(item *yaml.Node, inContainer bool) bool {
	fields := m.entries(item)
	name, value := fields.get("name"), fields.get("value")
	if name == nil || strings.Contains(name.Value, "=") || !inContainer && !upperCase.MatchString(name.Value) {
		return false
	}
	switch {
	case fields.get("valueFrom") != nil:
		m.done[name] = true
		m.checker.SetUnknown(name.Line, name.Value, "valueFrom gives the value")
	case value != nil:
		m.assign(name, name.Value, value, inContainer)
		stray := slices.IndexFunc(fields, func(e entry) bool { return e.key.Value != "name" && e.key.Value != "value" })
		if stray >= 0 && inContainer && m.checker.Knows(name.Value) {
			m.report(envcheck.Error, name, name.Value,
				fmt.Sprintf("YAML reads %.40q as a field of its own; if it is part of the value, put that in quotes", fields[stray].key.Value))
		}
	case inContainer && m.checker.Knows(name.Value):
		m.done[name] = true
		m.report(envcheck.Warning, name, name.Value, "this item has no value, so the variable is empty")
	}
	return true
}

// listed checks an item of the form NAME=value, in which quotes after the = stay in the value.
func (m *manifest) listed(item *yaml.Node, name, value string) {
	if !m.checker.Knows(name) {
		m.checker.Set(item.Line, name, value) // for a near miss
		return
	}
	if m.done[item] = true; strings.IndexAny(value, `"'`) == 0 {
		m.report(envcheck.Error, item, name, "quotes after the = stay in the value; remove them, or quote the whole item")
		return
	}
	m.set(item, name, value, false)
}

// oldBoolean matches what Kubernetes, which reads YAML 1.1, takes for true or false.
var oldBoolean = regexp.MustCompile(`^(?:[yYnN]|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$`)

// assign checks the value of the variable that the node at names. onlyStrings is for the fields of Kubernetes itself.
func (m *manifest) assign(at *yaml.Node, name string, value *yaml.Node, onlyStrings bool) {
	if !m.checker.Knows(name) {
		m.checker.Set(at.Line, name, "") // for a near miss
		return
	}
	m.done[at], m.done[value] = true, true
	text, tag := value.Value, value.ShortTag()
	switch {
	case value.Kind != yaml.ScalarNode:
		m.checker.SetUnknown(at.Line, name, "the value is a template, a list or a mapping")
		return
	case tag == "!!null" && m.dialect != kubernetes:
		m.checker.SetUnknown(at.Line, name, "the value comes from the caller's environment")
		return
	case tag == "!!null":
		text = ""
	case onlyStrings && (tag == "!!int" || tag == "!!float" || tag == "!!bool" || value.Style == 0 && value.Column > 0 && oldBoolean.MatchString(text)):
		m.report(envcheck.Error, at, name, "Kubernetes rejects a value that YAML reads as a number or a boolean; put it in quotes")
	case m.dialect == compose && tag == "!!int": // 010 is 8
		var n int64
		if value.Decode(&n) == nil {
			if digits := strings.TrimLeft(text, "0"); digits != text && strings.Trim(digits, "01234567") == "" && n > 7 {
				m.report(envcheck.Warning, at, name, fmt.Sprintf("YAML reads this as octal, so the value is %d; drop the leading 0", n))
			}
			text = fmt.Sprint(n)
		}
	case m.dialect == compose && tag == "!!float": // 8.10 is 8.1
		var f float64
		if value.Decode(&f) == nil && fmt.Sprint(f) != text {
			text = fmt.Sprint(f)
			m.report(envcheck.Warning, at, name, "YAML reads this as the number "+text+"; put it in quotes")
		}
	}
	m.set(at, name, text, onlyStrings)
}

// set checks a value after what the platform substitutes in it. With verbatim, no shell or operator is in between.
func (m *manifest) set(at *yaml.Node, name, value string, verbatim bool) {
	switch dollar := strings.Contains(strings.ReplaceAll(value, "$$", ""), "$"); {
	case !m.spend(len(value) / 8):
	case dollar && verbatim && !strings.Contains(value, "$("):
		m.checker.SetUnknown(at.Line, name, "Kubernetes leaves this $ as it is, so the value is right only if a tool such as envsubst replaces it")
	case dollar || strings.Contains(value, "{{"):
		m.checker.SetUnknown(at.Line, name, expands)
	default:
		m.checker.Set(at.Line, name, strings.ReplaceAll(value, "$$", "$"))
	}
}
