package links

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ccl/ccl/internal/call"
)

// A Class is links that should be equally fast.
type Class struct {
	Name  string  `json:"name"`
	Links int     `json:"links"`
	Usual float64 `json:"usual_gbps"`

	links   []*Link
	control *Link // a usual link that is timed again with the slow ones
}

// classify lists the links of the rounds, and sorts them into classes by whether they leave a host and by what is at their ends.
func (r *Report) classify(rounds []round, products []string) {
	kinds := make([]string, len(r.Places))
	for rank, p := range r.Places {
		kinds[rank] = call.Printable(strings.TrimSpace(p.Backend + " " + products[rank]))
	}
	mixed := slices.ContainsFunc(kinds, func(kind string) bool { return kind != kinds[0] })
	for _, pairs := range rounds {
		for _, p := range pairs {
			r.Links = append(r.Links, p[:]...)
		}
	}
	slices.SortFunc(r.Links, func(a, b *Link) int { return cmp.Or(a.From-b.From, a.To-b.To) })
	classes := map[string]*Class{}
	for _, l := range r.Links {
		name := "within a host"
		if r.leavesHost(l) {
			name = "between hosts"
		}
		if from, to := kinds[l.From], kinds[l.To]; from != to {
			name = fmt.Sprintf("%s, over the bridge of %s and %s", name, min(from, to), max(from, to))
		} else if mixed {
			name += ", on " + from
		}
		class := classes[name]
		if class == nil {
			class = &Class{Name: name}
			classes[name], r.Classes = class, append(r.Classes, class)
		}
		l.Class, class.links = class.Name, append(class.links, l)
		class.Links++
	}
}

func (r *Report) node(rank int) int { return r.Places[rank].Node }

func (r *Report) leavesHost(l *Link) bool { return r.node(l.From) != r.node(l.To) }

// judge compares each link with its class, and chooses those to time again. One slow host of three has a part in most links,
// so the usual rate is their median without those of the slowest host or rank, if that is higher.
func (r *Report) judge() {
	for _, class := range r.Classes {
		class.Usual = max(median(class.links),
			median(withoutSlowest(class.links, r.node)), median(withoutSlowest(class.links, func(rank int) int { return rank })))
		for _, l := range class.links {
			l.Share = l.Rate / class.Usual
			l.Slow = l.Share < r.Tolerance || l.Rate < r.Min
			l.wanted = l.Slow && (l.retimed == nil || l.spent < longEnough)
		}
		if slices.ContainsFunc(class.links, func(l *Link) bool { return l.wanted }) {
			if class.control == nil {
				class.control = class.links[slices.IndexFunc(class.links, func(l *Link) bool { return l.Rate == class.Usual })]
			}
			class.control.wanted = true
		}
	}
}

// acquit clears the links that kept up with their control: they came within the tolerance of its best sweep, or beat its
// middle one. Those only look slow because the others were timed at a quieter moment.
func (r *Report) acquit() {
	for _, class := range r.Classes {
		if class.control == nil || class.control.retimed == nil {
			continue
		}
		sweeps := slices.Sorted(slices.Values(class.control.retimed))
		enough := min(r.Tolerance*slices.Max(sweeps), sweeps[len(sweeps)/2])
		for _, l := range class.links {
			if l.retimed != nil && l.Rate >= max(enough, r.Min) {
				l.Slow = false
			}
		}
	}
}

// median returns the middle rate, or the higher of two, or 0 of none.
func median(links []*Link) float64 {
	if len(links) == 0 {
		return 0
	}
	rates := make([]float64, len(links))
	for i, l := range links {
		rates[i] = l.Rate
	}
	slices.Sort(rates)
	return rates[len(rates)/2]
}

// withoutSlowest leaves out the links of the owner, a host or a rank, whose mean rate is lowest.
func withoutSlowest(links []*Link, owner func(rank int) int) []*Link {
	sums, counts := map[int]float64{}, map[int]float64{}
	for _, l := range links {
		for _, end := range []int{owner(l.From), owner(l.To)} {
			sums[end] += l.Rate
			counts[end]++
		}
	}
	slowest := slices.MinFunc(slices.Sorted(maps.Keys(sums)), func(a, b int) int { return cmp.Compare(sums[a]/counts[a], sums[b]/counts[b]) })
	return slices.DeleteFunc(slices.Clone(links), func(l *Link) bool { return owner(l.From) == slowest || owner(l.To) == slowest })
}
