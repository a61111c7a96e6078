package envfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/command"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// A build follows the stages of a Dockerfile.
type build struct {
	reader
	places *places
	lexer  *shell.Lex
	stages map[string]stage // by name
}

// A stage holds the last ENV of each catalogued variable, as a function that gives it to the checker.
type stage map[string]func()

func (r reader) dockerfile(text string) error {
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		line := 1
		if at, ok := errors.AsType[*parser.LocationError](err); ok && len(at.Locations) > 0 && len(at.Locations[0]) > 0 {
			line = max(1, at.Locations[0][0].Start.Line)
		}
		return fmt.Errorf("line %d: %w in a Dockerfile: %.200s", line, ErrSyntax, err.Error())
	}
	b := build{r, &places{text: text}, shell.NewLex(parsed.EscapeToken), map[string]stage{}}
	for rest := parsed.AST.Children; len(rest) > 0 && err == nil; {
		n := 1 + slices.IndexFunc(rest[1:], func(n *parser.Node) bool { return strings.EqualFold(n.Value, command.From) })
		if n == 0 {
			n = len(rest)
		}
		r.checker.Part(func() { // the base image and the container add to it
			env := stage{}
			for _, node := range rest[:n] {
				if err = b.instruction(node, node.StartLine, env); err != nil {
					err = fmt.Errorf("line %d: %w in a Dockerfile: %.200s", node.StartLine, ErrSyntax, err.Error())
					return
				}
			}
		})
		rest = rest[n:]
	}
	return err
}

func (b *build) instruction(node *parser.Node, line int, env stage) error {
	var args []string
	for n := node.Next; n != nil; n = n.Next {
		args = append(args, n.Value)
	}
	kind := strings.ToLower(node.Value)
	if _, ok := command.Commands[kind]; !ok {
		return fmt.Errorf("%q is no instruction", node.Value)
	}
	switch {
	case len(args) == 0:
	case kind == command.From:
		b.from(args, env)
	case kind == command.Env:
		for pair := range slices.Chunk(args, 3) { // the name, the value, and = or nothing
			if err := b.assign(line, pair[0], pair[1], env); err != nil {
				return err
			}
		}
	case kind == command.Arg:
		return b.defaults(line, args)
	case kind == command.Onbuild && len(node.Next.Children) > 0:
		inner := node.Next.Children[0]
		inner.Heredocs, inner.EndLine = node.Heredocs, node.EndLine
		if strings.EqualFold(inner.Value, command.Onbuild) {
			return errors.New("ONBUILD cannot follow ONBUILD")
		}
		return b.instruction(inner, line, env)
	case kind == command.Run || kind == command.Cmd || kind == command.Entrypoint:
		b.run(node, line, args)
	default:
		b.heredocs(node, line, FormatOf(args[len(args)-1]))
	}
	return nil
}

// from starts a stage with the variables of the earlier one that it names, if any.
func (b *build) from(args []string, env stage) {
	maps.Copy(env, b.stages[strings.ToLower(args[0])])
	for _, name := range slices.Sorted(maps.Keys(env)) {
		env[name]()
	}
	if len(args) == 3 {
		b.stages[strings.ToLower(args[2])] = env
	}
}

// defaults checks the values in an ARG, which do not reach the image.
func (b *build) defaults(line int, args []string) (err error) {
	b.checker.Part(func() {
		for _, arg := range args {
			if name, word, ok := strings.Cut(arg, "="); ok && err == nil {
				err = b.assign(line, name, word, stage{})
			}
		}
	})
	return err
}

func (b *build) assign(line int, nameWord, word string, env stage) error {
	const longest = 128 << 10 // that Linux passes to a program
	if len(nameWord)+len(word) > longest {
		return fmt.Errorf("a variable is over the limit of %d KiB", longest>>10)
	}
	name, _, err := b.lexer.ProcessWord(nameWord, anyValue{})
	if err != nil {
		return err
	}
	value, err := b.lexer.ProcessWordWithMatches(word, anyValue{})
	if err != nil {
		return err
	}
	if !b.checker.Knows(name) {
		b.inside(word, "", b.places.within(line))
	}
	line = b.places.from(line)(1, name)
	set := func() { b.checker.Set(line, name, value.Result) }
	if len(value.Matched) > 0 {
		set = func() { b.checker.SetUnknown(line, name, expands) }
	}
	if set(); b.checker.Knows(name) {
		env[name] = set
	}
	return nil
}

// anyValue stands for the variables of the base image and the build's arguments, which a Dockerfile does not show.
type anyValue struct{}

func (anyValue) Get(string) (string, bool) { return "any", true }
func (anyValue) Keys() []string            { return nil }

var (
	onlyExport  = regexp.MustCompile(`^export\s+(\w+)=[^;&|]*$`)
	onlyHeredoc = regexp.MustCompile(`^(?:(?:/bin/)?(?:ba)?sh\s+)?<<\S+$`)
)

// run checks the command of RUN, CMD or ENTRYPOINT.
func (b *build) run(node *parser.Node, line int, args []string) {
	locate := b.places.within(line)
	switch {
	case node.Attributes["json"]:
		b.checker.Inside(locate, func() { b.commandLine(args) })
	case len(node.Heredocs) > 0 && onlyHeredoc.MatchString(args[0]):
		b.heredocs(node, line, Shell)
	case len(node.Heredocs) > 0:
		b.inside(args[0], "", locate)
		b.heredocs(node, line, "")
	default:
		if m := onlyExport.FindStringSubmatch(args[0]); m != nil && b.checker.Knows(m[1]) {
			b.checker.Report(envcheck.Finding{Severity: envcheck.Warning, Line: line, Name: m[1],
				Text: "it has no effect, since an export ends with its instruction; use ENV"})
		}
		b.inside(args[0], Shell, locate)
	}
}

// commandLine checks the arguments of a program that no shell starts.
func (b *build) commandLine(args []string) {
	script := scriptArgument(args)
	for i, arg := range args {
		if name, value, ok := plainAssignment(arg); ok && i != script && b.checker.Knows(name) {
			b.checker.Part(func() { b.checker.Set(1, name, value) })
		} else if i != script {
			b.mentions(1, arg)
		} else {
			b.inside(arg, Shell, func(int, string) int { return 1 })
		}
	}
}

func (b *build) heredocs(node *parser.Node, line int, format Format) {
	for _, doc := range node.Heredocs {
		r, text := b.reader, doc.Content
		if r.templated = doc.Expand; doc.Chomp {
			text = parser.ChompHeredocContent(text)
		}
		if format == Conf && doc.Expand && strings.Contains(text, "$") {
			format = ""
		}
		r.inside(text, format, b.places.from(line+1))
		line += strings.Count(text, "\n") + 1
	}
}

var assignmentForm = regexp.MustCompile(`^([A-Z][A-Z0-9_]*)=(\S*)$`)

// plainAssignment splits an argument that is NAME=value and no more, as after env or mpirun -x.
func plainAssignment(arg string) (name, value string, ok bool) {
	if m := assignmentForm.FindStringSubmatch(arg); m != nil {
		return m[1], m[2], true
	}
	return "", "", false
}
