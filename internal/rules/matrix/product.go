package matrix

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/data"
)

// Product is a device, or a family of them, that has rules.
type Product struct {
	Name    string `yaml:"name"`
	Title   string `yaml:"title"`
	Rules   string `yaml:"rules"` // its file in configs/rules
	Library string `yaml:"-"`     // its backend
}

// Products lists the products of all vendors.
func Products() (products []Product) {
	for _, v := range Vendors() {
		for _, p := range v.Products {
			p.Library = v.Backend
			products = append(products, p)
		}
	}
	return products
}

// String returns the product's name.
func (p Product) String() string { return p.Name }

// FindProduct looks a product up by its name, in any letter case.
func FindProduct(name string) (Product, error) {
	for _, p := range Products() {
		if data.SameName(p.Name, name) {
			return p, nil
		}
	}
	return Product{}, unknown("product", name, Names(Products()))
}

// Releases lists the releases that have rules of their own for p, oldest first.
func (p Product) Releases() []string {
	book, err := loadRulebook(p.Rules)
	if err != nil {
		return nil
	}
	return slices.Clone(book.Releases)
}

// Scopes lists the values of Target.Scope, the default first.
func Scopes() []string { return []string{"server", "supernode", "cluster"} }

// Graphs lists the values of Target.Graph, the default first.
func Graphs() []string { return []string{"none", "dynamic", "static"} }

// Workloads lists the values of Target.Workload, the default first.
func Workloads() []string { return []string{"inference", "training"} }

// choose respells *name as it is in valid. An empty name takes the first.
func choose(what string, name *string, valid []string) error {
	for _, v := range valid {
		if *name == "" || data.SameName(v, *name) {
			*name = v
			return nil
		}
	}
	return unknown(what, *name, valid)
}

func unknown(what, name string, valid []string) error {
	return fmt.Errorf("%w: unknown %s %q; use one of %s", hal.ErrInvalid, what, name, strings.Join(valid, ", "))
}
