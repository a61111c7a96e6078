package envfile

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

// A walker feeds a script's assignments to a checker.
type walker struct {
	reader
	parser *syntax.Parser
	dotenv bool

	text     string
	newlines []int // their offsets in text
	start    int   // the offset from which positions count
	places   *places

	understood map[nameIn]bool
	piped      map[*syntax.Stmt]bool

	standalone  []*syntax.Assign // those that neither export nor belong to a command
	lastCommand int              // its offset
}

// nameIn is a name in a word. An empty name stands for all.
type nameIn struct {
	word *syntax.Word
	name string
}

func newWalker(r reader, text string, format Format) *walker {
	w := &walker{
		reader: r, parser: syntax.NewParser(syntax.Variant(syntax.LangBash)), dotenv: format == Dotenv,
		text: text, places: &places{text: text}, understood: map[nameIn]bool{}, piped: map[*syntax.Stmt]bool{},
	}
	for i := range len(text) {
		if text[i] == '\n' {
			w.newlines = append(w.newlines, i)
		}
	}
	return w
}

func (w *walker) offset(p syntax.Pos) int { return w.start + int(p.Offset()) }

// line does not ask p, which holds only small line numbers.
func (w *walker) line(p syntax.Pos) int { return w.lineAt(w.offset(p)) }

func (w *walker) lineAt(offset int) int {
	before, _ := slices.BinarySearch(w.newlines, offset)
	return before + 1
}

func (w *walker) walk(node syntax.Node) { syntax.Walk(node, w.visit) }

// block returns a function that walks the statements.
func (w *walker) block(statements ...*syntax.Stmt) func() {
	return func() {
		for _, s := range statements {
			w.walk(s)
		}
	}
}

func (w *walker) visit(node syntax.Node) bool {
	switch n := node.(type) {
	case *syntax.IfClause:
		var arms []func()
		for ; n != nil; n = n.Else {
			arms = append(arms, w.block(slices.Concat(n.Cond, n.Then)...))
		}
		w.checker.Branch(arms...)
		return false
	case *syntax.CaseClause:
		var arms []func()
		for _, item := range n.Items {
			arms = append(arms, w.block(item.Stmts...))
		}
		w.checker.Branch(arms...)
		return false
	case *syntax.FuncDecl:
		w.checker.Branch(w.block(n.Body))
		return false
	case *syntax.Subshell:
		w.checker.Command(w.block(n.Stmts...))
		return false
	case *syntax.DeclClause:
		for _, a := range n.Args {
			w.assign(a)
		}
	case *syntax.CallExpr:
		w.call(n)
	case *syntax.BinaryCmd:
		if n.Op == syntax.Pipe {
			w.piped[n.X] = true
		}
	case *syntax.Stmt:
		w.excuse(n)
	case *syntax.Word:
		w.unread(n, n.Parts)
		w.continuation(n)
	case *syntax.WordIter:
		w.checker.SetUnknown(w.line(n.Pos()), n.Name.Value, "a loop sets it")
	case *syntax.ParamExp:
		if n.Param != nil && n.Exp != nil && (n.Exp.Op == syntax.AssignUnset || n.Exp.Op == syntax.AssignUnsetOrNull) {
			w.checker.SetUnknown(w.line(n.Pos()), n.Param.Value, expands)
		}
	}
	return true
}

const (
	expands   = "the value depends on an expansion"
	endsEarly = "a shell ends the value early, at the first space, ; or |; put it in quotes, right after the ="
)

func notAnAssignment(name string) string {
	return "a shell does not read this as an assignment; write " + name + "=VALUE, without spaces"
}

func (w *walker) assign(a *syntax.Assign) {
	line := w.line(a.Pos())
	switch {
	case a.Name == nil:
		w.pair(a.Value, "") // export "NAME=value"
	case a.Naked:
		w.misassigned(a.Pos(), a.Name.Value)
	case a.Append || a.Array != nil || a.Index != nil:
		w.checker.SetUnknown(line, a.Name.Value, expands)
	default:
		name := a.Name.Value
		value, whole := literal(a.Value, true)
		if whole && w.checker.Knows(name) {
			value = w.uncut(a, value)
		}
		w.set(line, name, value, whole)
	}
}

// uncut reports a value that goes on after the space, ; or | at which a shell ends it, and returns all of it.
func (w *walker) uncut(a *syntax.Assign, value string) string {
	name := a.Name.Value
	rest := w.restOfLine(w.offset(a.Name.End()) + len("="))
	meant, known := w.intended(rest)
	if !known || meant == value || !strings.HasPrefix(rest, value) || !w.checker.Fits(name, meant) {
		return value
	}
	w.misread(w.line(a.Pos()), name, endsEarly)
	return meant
}

// misassigned reports NAME = value and NAME: value, which assign nothing in a shell, and returns whether it saw one.
func (w *walker) misassigned(at syntax.Pos, name string) bool {
	if !w.checker.Knows(name) {
		return false
	}
	rest := strings.TrimSpace(w.restOfLine(w.offset(at) + len(name)))
	if strings.IndexAny(rest, "=:") != 0 {
		return false
	}
	text := notAnAssignment(name)
	if rest[0] == ':' && w.depth == 0 {
		text += ", or add --format yaml"
	}
	w.misread(w.line(at), name, text)
	value, known := w.intended(rest[1:])
	w.set(w.line(at), name, value, known)
	return true
}

// misread reports what a shell gets wrong, and the loader of a .env file may get right.
func (w *walker) misread(line int, name, text string) {
	severity := envcheck.Error
	if w.dotenv {
		severity = envcheck.Warning
	}
	w.checker.Report(envcheck.Finding{Severity: severity, Line: line, Name: name, Text: text})
}

// restOfLine returns the text from offset to a comment or the line's end, as far as a value could go.
func (w *walker) restOfLine(offset int) string {
	const longestValue = 1024
	rest, _, _ := strings.Cut(w.text[min(offset, len(w.text)):min(offset+longestValue, len(w.text))], "\n")
	return withoutComment(rest)
}

func withoutComment(line string) string {
	line, _, _ = strings.Cut(line, " #")
	line, _, _ = strings.Cut(line, "\t#")
	return line
}

func (w *walker) call(call *syntax.CallExpr) {
	assign := func() {
		for _, a := range call.Assigns {
			w.assign(a)
		}
	}
	if len(call.Args) == 0 {
		w.standalone = append(w.standalone, call.Assigns...)
	} else {
		w.lastCommand = w.offset(call.Pos())
	}
	if len(call.Args) == 0 || w.dotenv && len(call.Assigns) > 0 {
		assign()
		return
	}
	switch first := call.Args[0].Lit(); first {
	case "unset":
		for _, arg := range call.Args[1:] {
			w.checker.Unset(arg.Lit())
		}
	case "setenv": // csh
		w.nameThenValue(call.Args[1:])
	default:
		if name := strings.TrimSuffix(first, ":"); w.checker.Knows(name) {
			w.understood[nameIn{call.Args[0], name}] = w.misassigned(call.Args[0].Pos(), name)
			return
		}
		w.checker.Command(func() {
			assign()
			w.arguments(call.Args)
		})
	}
}

// launchers are the programs whose options set variables for the program that they start.
var launchers = []string{"mpirun", "mpiexec", "mpiexec.hydra", "orterun", "srun", "sbatch", "docker", "podman", "apptainer", "singularity"}

// arguments finds the assignments among the arguments of env, sudo, the launchers and bash -c.
func (w *walker) arguments(args []*syntax.Word) {
	var pairs, options bool
	texts, whole := make([]string, len(args)), make([]bool, len(args))
	for i, arg := range args {
		texts[i], whole[i] = literal(arg, false)
	}
	if i := scriptArgument(texts); i >= 0 && whole[i] {
		w.understood[nameIn{word: args[i]}] = true
		defer w.inside(texts[i], Shell, w.places.from(w.line(args[i].Pos()))) // after the assignments that it inherits
	}
	for i, arg := range args {
		switch text := texts[i]; {
		case path.Base(text) == "env" || text == "sudo":
			pairs = true
		case slices.Contains(launchers, path.Base(text)):
			pairs, options = false, true
		case pairs && strings.Contains(text, "=") && !strings.HasPrefix(text, "-"):
			w.pair(arg, "")
		case !options || i+1 == len(args) && !strings.Contains(text, "="):
		case strings.HasPrefix(text, "--env="):
			w.pair(arg, "--env=")
		case strings.HasPrefix(text, "--export="):
			w.exportList(arg)
		case text == "-x" || text == "-e" || text == "--env":
			w.pair(args[i+1], "")
		case text == "-genv" || text == "-env":
			w.nameThenValue(args[i+1:])
		}
	}
}

// pair checks a word of the form NAME=value, after a prefix.
func (w *walker) pair(word *syntax.Word, prefix string) {
	text, whole := literal(word, false)
	name, value, assigns := strings.Cut(strings.TrimPrefix(text, prefix), "=")
	w.understood[nameIn{word, name}] = true // a name alone passes on the value that it has
	if assigns {
		w.set(w.line(word.Pos()), name, value, whole)
	}
}

// exportList checks Slurm's --export=ALL,NAME=value,..., in which every comma ends a value.
func (w *walker) exportList(word *syntax.Word) {
	text, whole := literal(word, false)
	items := strings.Split(strings.TrimPrefix(text, "--export="), ",")
	for i, item := range items {
		name, value, assigns := strings.Cut(item, "=")
		w.understood[nameIn{word, name}] = true
		if assigns {
			w.set(w.line(word.Pos()), name, value, (whole || i < len(items)-1) && !strings.ContainsAny(value, `"'`))
		}
	}
}

func (w *walker) nameThenValue(args []*syntax.Word) {
	if len(args) == 0 {
		return
	}
	if name, _ := literal(args[0], false); strings.Contains(name, "=") {
		w.pair(args[0], "")
	} else if len(args) > 1 {
		w.understood[nameIn{args[0], name}] = true
		value, whole := literal(args[1], false)
		w.set(w.line(args[0].Pos()), name, value, whole)
	}
}

func (w *walker) set(line int, name, value string, known bool) {
	name = strings.TrimPrefix(strings.TrimPrefix(name, "APPTAINERENV_"), "SINGULARITYENV_") // as the container gets it
	if known && (!w.templated || !strings.Contains(value, "$") && !strings.Contains(value, "{{")) {
		w.checker.Set(line, name, value)
	} else {
		w.checker.SetUnknown(line, name, expands)
	}
}
