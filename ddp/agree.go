package ddp

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// objection is why a rank cannot join rank 0's model.
type objection struct {
	At   int // the line of the manifest, or badArguments
	Text string
}

const badArguments = -1

// agree compares every rank's manifest with rank 0's, and returns a number that identifies it. A manifest has a
// line for the options and one for each tensor. flaw, if not empty, is what is wrong with this rank's arguments.
func agree(ctx context.Context, c *ccl.Comm, params []Param, s settings, flaw string) (id int64, err error) {
	mine := []string{s.String()}
	for i := range params {
		mine = append(mine, params[i].describe())
	}
	manifest, err := broadcastBytes(ctx, c, []byte(strings.Join(mine, "\n")), 0)
	if err != nil {
		return 0, err
	}
	own := compare(strings.Split(string(manifest), "\n"), mine, c.Rank())
	if flaw != "" {
		own = &objection{badArguments, fmt.Sprintf("on rank %d, %s", c.Rank(), flaw)}
	}
	message, err := json.Marshal(own)
	if err != nil {
		return 0, err
	}
	messages, err := host.AllGather(ctx, c, message)
	if err != nil {
		return 0, err
	}
	var first *objection
	for rank, message := range messages {
		var o *objection
		if json.Unmarshal(message, &o) != nil {
			return 0, mismatch("rank %d is not in ddp.New", rank)
		}
		if o != nil && (first == nil || o.At < first.At) {
			first = o
		}
	}
	switch {
	case first == nil:
		return int64(crc32.ChecksumIEEE(manifest)), nil
	case first.At == badArguments:
		return 0, invalid("%s", first.Text)
	}
	return 0, mismatch("%s", first.Text)
}

// compare finds the first difference between rank 0's manifest and that of another rank.
func compare(reference, mine []string, rank int) *objection {
	line := func(lines []string, i int) string {
		if i < len(lines) {
			return lines[i]
		}
		return "missing"
	}
	for i := range max(len(reference), len(mine)) {
		theirs, ours := line(reference, i), line(mine, i)
		if theirs == ours {
			continue
		}
		subject := "the options are"
		if i > 0 {
			subject = fmt.Sprintf("tensor %d is", i-1)
		}
		text := fmt.Sprintf("%s %s on rank 0, but %s on rank %d", subject, theirs, ours, rank)
		if len(reference) != len(mine) {
			text += fmt.Sprintf("; they have %d and %d tensors", len(reference)-1, len(mine)-1)
		}
		return &objection{i, text}
	}
	return nil
}
