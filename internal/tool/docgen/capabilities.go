package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/internal/rules/matrix"
)

func products(w *strings.Builder) error {
	header(w, "Product", "What it is", "Backend", "Releases with rules", "Modes in any release (default first)")
	for _, product := range matrix.Products() {
		var modes []string
		for _, release := range product.Releases() {
			p, err := matrix.Resolve(matrix.Target{Product: product.Name, Release: release})
			if err != nil {
				return err
			}
			for _, mode := range p.Modes() {
				if !slices.Contains(modes, mode) {
					modes = append(modes, mode)
				}
			}
		}
		row(w, code(product.Name), product.Title, code(product.Library), strings.Join(product.Releases(), ", "), strings.Join(modes, ", "))
	}
	return nil
}

// verdicts writes each distinct table of each file of rules once, under the targets that share it.
func verdicts(w *strings.Builder) error {
	type family struct{ rules, table string }
	var order []family
	targets := map[family][]string{}
	for _, product := range matrix.Products() {
		for _, release := range product.Releases() {
			base, err := matrix.Resolve(matrix.Target{Product: product.Name, Release: release})
			if err != nil {
				return err
			}
			modes := base.Modes()
			if modes == nil {
				modes = []string{""}
			}
			for _, mode := range modes {
				p, err := matrix.Resolve(matrix.Target{Product: product.Name, Release: release, Mode: mode})
				if err != nil {
					return err
				}
				var table strings.Builder
				if err := p.WriteTable(&table, matrix.Calls()); err != nil {
					return err
				}
				f := family{product.Rules, table.String()}
				if targets[f] == nil {
					order = append(order, f)
				}
				targets[f] = append(targets[f], product.Name+"\t"+strings.TrimSpace(release+" "+mode))
			}
		}
	}
	for _, f := range order {
		fmt.Fprintf(w, "<details><summary>%s</summary>\n\n```\n%s```\n\n</details>\n", summary(targets[f]), f.table)
	}
	return nil
}

// summary shortens a list of "product<tab>setting" by joining the products that have the same settings.
func summary(targets []string) string {
	var products, groups []string
	settings := map[string][]string{}
	for _, t := range targets {
		product, setting, _ := strings.Cut(t, "\t")
		products, settings[product] = append(products, product), append(settings[product], setting)
	}
	products = slices.Compact(products)
	for len(products) > 0 {
		n := 1
		for n < len(products) && slices.Equal(settings[products[n]], settings[products[0]]) {
			n++
		}
		groups = append(groups, strings.Join(products[:n], ", ")+": "+strings.Join(settings[products[0]], ", "))
		products = products[n:]
	}
	return strings.Join(groups, "; ")
}
