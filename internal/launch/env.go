package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// env reads variables. One that is empty counts as not set. Its errors continue the sentence "launched with X, but".
type env func(string) string

func (e env) get(name string) string { return strings.TrimSpace(e(name)) }
func (e env) has(name string) bool   { return e.get(name) != "" }

func anyOf(names ...string) func(env) bool {
	return func(e env) bool { return slices.ContainsFunc(names, e.has) }
}

// number reads a variable that must be set, to least or more.
func (e env) number(name string, least int) (int, error) {
	text := e.get(name)
	if text == "" {
		return 0, fmt.Errorf("%s is not set", name)
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil || int(n) < least {
		return 0, fmt.Errorf("%s is %.80q; it must be a whole number, %d or more", name, text, least)
	}
	return int(n), nil
}

// count returns the number that a variable holds, or else 0.
func (e env) count(name string) int {
	n, _ := e.number(name, 0)
	return n
}

// is reports whether a variable holds the number n.
func (e env) is(name string, n int) bool {
	value, err := e.number(name, 0)
	return err == nil && value == n
}

// place reads a rank, a size and, if it is named and set, a local rank.
func (e env) place(rank, size, local string) (job Job, err error) {
	if !e.has(rank) && !e.has(size) {
		return job, fmt.Errorf("%s and %s are not set; set them, or GOCCL_LAUNCHER=none to run alone", rank, size)
	}
	var errs [3]error
	job.Rank, errs[0] = e.number(rank, 0)
	job.Size, errs[1] = e.number(size, 1)
	job.LocalRank = -1
	if local != "" && e.has(local) {
		job.LocalRank, errs[2] = e.number(local, 0)
	}
	if errs[0] != nil {
		job.Size = 0 // it says nothing about this process
	}
	if err = cmp.Or(errs[:]...); err == nil && job.Rank >= job.Size {
		err = fmt.Errorf("%s is %d, which is not below %s, %d", rank, job.Rank, size, job.Size)
	}
	return job, err
}

// with returns e with one more variable. Errors quote its name, which may therefore be a phrase.
func (e env) with(name, value string) env {
	return func(asked string) string {
		if asked == name {
			return value
		}
		return e(asked)
	}
}
