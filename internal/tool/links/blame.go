package links

import (
	"cmp"
	"fmt"
	"slices"
)

// A Finding is one cause of slow links.
type Finding struct {
	Kind  string   `json:"kind"`  // "class", "host", "rank" or "link"
	Hosts []string `json:"hosts"` // of a link, the sender's first
	Ranks []int    `json:"ranks"` // likewise; for a host, all its ranks
	// Direction is "both", or "out" or "in" of a host or rank. A link that is slow only from its first rank is "out".
	Direction string  `json:"direction"`
	Rate      float64 `json:"gbps"` // the median of its slow links
	Text      string  `json:"text"`
}

// A suspect is a host or a rank, with its links in one direction that either leave its host or do not.
type suspect struct {
	isRank     bool
	id         int // a node or a rank
	leaves, in bool
}

// blame explains every slow link by one finding.
func (r *Report) blame() {
	open := map[*Link]bool{} // the slow links that are not yet explained
	for _, class := range r.Classes {
		if class.Usual < r.Min {
			r.Findings = append(r.Findings, Finding{
				Kind: "class", Hosts: []string{}, Ranks: []int{}, Direction: "both", Rate: class.Usual,
				Text: fmt.Sprintf("links %s are slow in general: %s GB/s, below the minimum of %v", class.Name, rate(class.Usual), r.Min),
			})
		}
		for _, l := range class.links {
			if l.Slow && (class.Usual >= r.Min || l.Share < r.Tolerance) {
				open[l] = true
			}
		}
	}
	r.blameOwners(open)

	slow := map[[2]int]*Link{}
	for l := range open {
		slow[[2]int{l.From, l.To}] = l
	}
	for _, l := range r.Links {
		if back := slow[[2]int{l.To, l.From}]; open[l] && (back == nil || l.From < l.To) {
			r.Findings = append(r.Findings, r.linkFinding(l, back))
		}
	}
}

// blameOwners names hosts and ranks, the surest first, so that none is named for its links to another that is slow.
func (r *Report) blameOwners(open map[*Link]bool) {
	var suspects []suspect
	linksOf, sound := map[suspect][]*Link{}, map[suspect]int{}
	for _, isRank := range []bool{false, true} { // a host comes first, and so wins a tie with its only rank
		for _, l := range r.Links {
			for end, id := range []int{l.From, l.To} {
				if !isRank {
					id = r.node(id)
				}
				s := suspect{isRank: isRank, id: id, leaves: r.leavesHost(l), in: end == 1}
				if !l.Slow {
					sound[s]++
				} else if linksOf[s] = append(linksOf[s], l); len(linksOf[s]) == 1 {
					suspects = append(suspects, s)
				}
			}
		}
	}
	for {
		var worst suspect
		var most float64
		suspects = slices.DeleteFunc(suspects, func(s suspect) bool {
			_, share := r.evidence(s, linksOf[s], sound[s], open)
			if share > most {
				worst, most = s, share
			}
			return share == 0 // for good, since links are only ever explained
		})
		if most == 0 {
			return
		}
		opposite, direction := worst, map[bool]string{false: "out", true: "in"}[worst.in]
		opposite.in = !worst.in
		slow, _ := r.evidence(worst, linksOf[worst], sound[worst], open)
		if more, share := r.evidence(opposite, linksOf[opposite], sound[opposite], open); share > 0 {
			slow, direction = append(slow, more...), "both"
		}
		for _, l := range slow {
			delete(open, l)
		}
		r.Findings = append(r.Findings, r.ownerFinding(worst, direction, slow))
	}
}

// evidence returns a suspect's open links, and their share of those and its sound ones. The share is 0 unless they are most,
// and lead to several others: with one, either end may be the cause.
func (r *Report) evidence(s suspect, links []*Link, sound int, open map[*Link]bool) (slow []*Link, share float64) {
	others := map[int]bool{}
	for _, l := range links {
		if !open[l] {
			continue
		}
		other := l.To
		if s.in {
			other = l.From
		}
		if s.leaves {
			other = r.node(other)
		}
		slow, others[other] = append(slow, l), true
	}
	if len(slow) <= sound || len(others) < 2 {
		return slow, 0
	}
	return slow, float64(len(slow)) / float64(len(slow)+sound)
}

func (r *Report) ownerFinding(s suspect, direction string, slow []*Link) Finding {
	f := Finding{Kind: "rank", Ranks: []int{s.id}, Direction: direction, Rate: median(slow)}
	var who string
	if s.isRank {
		who = r.describe(s.id)
	} else {
		f.Kind, f.Ranks, who = "host", nil, "host "+r.hosts[s.id]
		for _, p := range r.Places {
			if p.Node == s.id {
				f.Ranks = append(f.Ranks, p.Rank)
			}
		}
	}
	f.Hosts = []string{r.Places[f.Ranks[0]].Host}
	how := map[string]string{"out": "sends slowly to", "in": "receives slowly from", "both": "is slow to and from"}[direction]
	switch {
	case s.leaves:
		how += " other hosts"
	case s.isRank:
		how += " the other ranks of its host"
	default:
		how = "is slow between its own ranks"
	}
	f.Text = fmt.Sprintf("%s %s: %s", who, how, r.measure(slow))
	return f
}

// linkFinding names a link. back is the opposite one if that is slow too, and otherwise nil.
func (r *Report) linkFinding(l, back *Link) Finding {
	slow, direction, format := []*Link{l}, "out", "the link from %s to %s is slow: %s"
	if back != nil {
		slow, direction, format = append(slow, back), "both", "the link between %s and %s is slow both ways: %s"
	}
	return Finding{
		Kind: "link", Hosts: []string{r.Places[l.From].Host, r.Places[l.To].Host}, Ranks: []int{l.From, l.To},
		Direction: direction, Rate: median(slow), Text: fmt.Sprintf(format, r.describe(l.From), r.describe(l.To), r.measure(slow)),
	}
}

func (r *Report) describe(rank int) string {
	return fmt.Sprintf("rank %d (%s, device %d)", rank, r.hosts[r.node(rank)], r.Places[rank].Device)
}

// measure words the rate of the middle one of some slow links.
func (r *Report) measure(slow []*Link) string {
	l := slices.SortedFunc(slices.Values(slow), func(a, b *Link) int { return cmp.Compare(a.Rate, b.Rate) })[len(slow)/2]
	if l.Share >= r.Tolerance {
		return fmt.Sprintf("%s GB/s, below the minimum of %v", rate(l.Rate), r.Min)
	}
	return fmt.Sprintf("%s GB/s, %.0f%% of the usual %s", rate(l.Rate), 100*l.Share, rate(l.Rate/l.Share))
}
