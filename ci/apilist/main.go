// Command apilist prints one line for each exported feature of the packages that "go list" finds with its arguments,
// leaving out commands and internal packages. A line changes only if programs that use the feature could break.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

const module = "github.com/ccl/"

func main() {
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-json=ImportPath,Name,Export,DepOnly"}, os.Args[1:]...)...)
	list.Stderr = os.Stderr
	out, err := list.Output()
	if err != nil {
		log.Fatal(err)
	}
	exports := map[string]string{}
	var public []string
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p struct {
			ImportPath, Name, Export string
			DepOnly                  bool
		}
		if err := decoder.Decode(&p); err != nil {
			log.Fatal(err)
		}
		exports[p.ImportPath] = p.Export
		if !p.DepOnly && p.Export != "" && p.Name != "main" && !slices.Contains(strings.Split(p.ImportPath, "/"), "internal") {
			public = append(public, p.ImportPath)
		}
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		pkg, err := imports.Import(path)
		if err != nil {
			log.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			for _, feature := range features(pkg.Scope().Lookup(name)) {
				fmt.Printf("%s: %s\n", strings.TrimPrefix(path, module), feature)
			}
		}
	}
}

func features(object types.Object) []string {
	if !object.Exported() {
		return nil
	}
	name := object.Name()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", name, text(object.Type()), object.Val())}
	case *types.Func:
		return []string{"func " + name + strings.TrimPrefix(text(object.Type()), "func")}
	case *types.TypeName:
		return typeFeatures(name, object.Type())
	}
	return []string{"var " + name + " " + text(object.Type())}
}

func typeFeatures(name string, t types.Type) []string {
	var lines []string
	switch under := t.Underlying().(type) {
	case *types.Interface: // in one line, since a new method breaks its implementations
		return []string{"type " + name + " " + text(under)}
	case *types.Struct:
		lines = append(lines, "type "+name+" struct")
		for field := range under.Fields() {
			if field.Exported() {
				lines = append(lines, fmt.Sprintf("field %s.%s %s", name, field.Name(), text(field.Type())))
			}
		}
	default:
		lines = append(lines, "type "+name+" "+text(under))
	}
	onValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(types.Unalias(t))).Methods() {
		if m := method.Obj(); m.Exported() {
			receiver := name
			if onValue.Lookup(m.Pkg(), m.Name()) == nil {
				receiver = "*" + name
			}
			lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, m.Name(), strings.TrimPrefix(text(m.Type()), "func")))
		}
	}
	return lines
}

func text(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }
