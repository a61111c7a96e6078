package envcheck

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/launch"
	"github.com/ccl/ccl/internal/rules/matrix"
)

func load(t *testing.T, library string) *Catalogue {
	t.Helper()
	c, err := Load(library)
	require.NoError(t, err)
	return c
}

func TestCataloguesAreConsistent(t *testing.T) {
	require.Contains(t, Libraries(), "goccl")
	var rules []string
	for _, p := range matrix.Products() {
		rules = append(rules, p.Rules)
	}
	for _, library := range Libraries() {
		c := load(t, library)
		for _, v := range c.Variables {
			assert.False(t, v.Default != "" && v.Unset != "", v.Name)
			if v.Name != "MCCL_DF16_RINGS" {
				assert.Nil(t, v.check(v.Default), v.Name)
			}
			for _, value := range v.Values.names {
				assert.Nil(t, v.check(value), v.Name)
			}
			text, err := Explain(strings.ToLower(v.Name))
			require.NoError(t, err)
			assert.Contains(t, text, v.About)
		}
		for _, conflict := range c.Conflicts {
			assert.Subset(t, rules, slices.Concat(conflict.Only, conflict.Except))
		}
	}
	assert.Len(t, load(t, "mccl").Variables, 65, "the manual has as many")
	assert.Len(t, load(t, "nccl").Variables, 116, "the manual's 113, and 3 that only the source has")
}

func TestTheManualsDefaultRingsAreNotRepaired(t *testing.T) {
	v := load(t, "mccl").find("MCCL_DF16_RINGS")
	assert.Equal(t, warn("ring 5 lacks GPU 12; ring 6 lacks GPU 4; the manual's default has these gaps too"), v.check(v.Default))
}

func TestSchemaIsStrict(t *testing.T) {
	const good = `
title: X
source: a manual
integers: c
variables:
  - {name: X_A, about: a, type: choice, values: {0: "", 1: one}}
conflicts:
  - {when: [X_A > 0], text: bad}
`
	read := func(text string) error {
		_, err := readCatalogue(fstest.MapFS{"env/x.yaml": {Data: []byte(text)}}, "x")
		return err
	}
	require.NoError(t, read(good))
	for _, c := range [][3]string{
		{"about:", "abuot:", "abuot"},
		{"choice", "colour", "unknown type"},
		{"1: one", "1: one, and more", "no string"},
		{"X_A > 0", "X_B > 0", "no variable"},
		{"X_A > 0", "X_A > X_B", "no test"},
		{"text: bad", "text: bad, severity: fatal", "severity"},
	} {
		assert.ErrorContains(t, read(strings.Replace(good, c[0], c[1], 1)), c[2])
	}
}

func TestModesAgreeWithTheMatrix(t *testing.T) {
	var modes []string
	for _, product := range matrix.Products() {
		for _, release := range product.Releases() {
			p, err := matrix.Resolve(matrix.Target{Product: product.Name, Release: release})
			require.NoError(t, err)
			modes = append(modes, p.Modes()...)
		}
	}
	slices.Sort(modes)
	assert.ElementsMatch(t, slices.Compact(modes), Modes())
}

func TestOwnCatalogueAgreesWithTheLibrary(t *testing.T) {
	settings := func(name, value string) (*config.Settings, error) {
		getenv := func(key string) string {
			return map[string]string{"GOCCL_TOKEN": "secret", "GOCCL_TRACE_DIR": "traces", name: value}[key]
		}
		if _, _, err := launch.Detect(getenv); err != nil && strings.Contains(err.Error(), "GOCCL_LAUNCHER is") {
			return nil, err
		}
		return config.Load[func(*config.Settings)](getenv)
	}
	samples := []string{
		"0", "1", "-1", "+3", "010", "0x10", "1.5", "1e3", "1e30", "NaN", "Inf", "2147483648", "90s", "-1s", "0s", "1h30m", "10 m",
		"on", "OFF", "True", "yes", " tcp ", "Ring", "halving_doubling", "junk",
		"64M", " 1g ", "2G", "512K", "1.5 GiB", "1048576", "1024KB", "a b", strings.Repeat("a", 65),
	}
	variables := load(t, "goccl").Variables
	var names []string
	for _, v := range variables {
		names, samples = append(names, v.Name), append(samples, v.Values.names...)
	}
	assert.ElementsMatch(t, append(config.Names(), "GOCCL_ELASTIC_DIR", "GOCCL_LAUNCHER"), names)

	defaults, err := settings("", "")
	require.NoError(t, err)
	for _, v := range variables {
		if v.Default != "" {
			s, err := settings(v.Name, v.Default)
			require.NoError(t, err)
			assert.EqualExportedValues(t, defaults, s, "the default of %s", v.Name)
		}
		if !slices.Contains([]string{"choice", "toggle", "integer", "duration", "name", "size"}, v.Type) {
			continue // judged later than by Load
		}
		for _, value := range samples {
			_, err := settings(v.Name, value)
			assert.Equal(t, err == nil, v.check(value) == nil, "%s=%s: %v", v.Name, value, err)
		}
		if _, err := settings(v.Name, "junk"); v.Type == "choice" {
			assert.ErrorContains(t, err, v.Accepts())
		}
	}
}

func TestExplainUnknown(t *testing.T) {
	for name, want := range map[string]string{"MCCL_DEBGU": "mean MCCL_DEBUG?", "buffsize": "HCCL_BUFFSIZE, MCCL_BUFFSIZE", "HOME": "--list"} {
		_, err := Explain(name)
		require.ErrorIs(t, err, hal.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}
