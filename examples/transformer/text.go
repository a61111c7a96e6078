package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// holdOut is the share of the lines that training never sees: one in so many.
const holdOut = 50

// readLines returns the lines of a text, each with its newline, and cut to fit the model's context.
func readLines(ctx context.Context, path string) (training, held []string, err error) {
	if path == "" {
		root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
		if err != nil {
			return nil, nil, fmt.Errorf("looking for Go's copy of Opticks (to use another text, give -text): %w", err)
		}
		path = filepath.Join(strings.TrimSpace(string(root)), "src", "testdata", "Isaac.Newton-Opticks.txt")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, fmt.Errorf("%w (to use another text, give -text)", err)
	}
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		for line += "\n"; line != ""; line = line[min(len(line), maxTokens):] {
			set := &training
			if (len(training)+len(held)+1)%holdOut == 0 {
				set = &held
			}
			*set = append(*set, line[:min(len(line), maxTokens)])
		}
	}
	if len(held) == 0 {
		return nil, nil, fmt.Errorf("%s has %d lines of text, and at least %d are needed", path, len(training), holdOut)
	}
	return training, held, nil
}

func pick(lines []string, indices []int) (picked []string) {
	for _, i := range indices {
		picked = append(picked, lines[i])
	}
	return picked
}
