package links

import (
	"bytes"
	"fmt"
	"html"
	"unicode/utf8"
)

// Lengths are pixels.
const (
	margin     = 24
	gridTop    = 104
	gridSide   = 768 // that the cells share, between these two sizes
	minCell    = 14
	maxCell    = 64
	letter     = 7.3 // the width of a letter; all have the same
	lineHeight = 20
)

// The two scales can be told apart with the common kinds of colour blindness.
var (
	soundScale = [2][3]float64{{158, 202, 225}, {222, 235, 247}} // from the tolerance to the usual rate
	slowScale  = [2][3]float64{{153, 27, 10}, {217, 85, 10}}     // from nothing to the tolerance
)

func (r *Report) colour(share float64, slow bool) string {
	scale, at := soundScale, (share-r.Tolerance)/max(1-r.Tolerance, 0.01)
	if slow {
		scale, at = slowScale, share/max(r.Tolerance, 0.01)
	}
	colour := "#"
	for i, low := range scale[0] {
		colour += fmt.Sprintf("%02x", int(low+min(max(at, 0), 1)*(scale[1][i]-low)))
	}
	return colour
}

// Plot draws the links as a heat map in an SVG document, above the findings.
func (r *Report) Plot() []byte {
	const maxRanks = 64
	m := r.matrix(maxRanks)
	n := len(m.labels)
	cell := min(max(gridSide/n, minCell), maxCell)
	digits := len(fmt.Sprint(n - 1))
	left := margin + int(letter*float64(m.longestLabel()+digits+2))

	var b bytes.Buffer
	right := left + n*cell
	// text writes a line of the usual size, and makes room for it.
	text := func(x, y int, attributes, words string) {
		fmt.Fprintf(&b, `<text x="%d" y="%d"%s>%s</text>`+"\n", x, y, attributes, html.EscapeString(words))
		right = max(right, x+int(letter*float64(utf8.RuneCountInString(words))))
	}
	text(margin, 34, ` font-weight="bold"`, r.title())
	text(margin, 34+lineHeight, "", m.caption)
	for i, label := range m.labels {
		middle := i*cell + cell/2
		text(margin, gridTop+middle+4, ` xml:space="preserve"`, fmt.Sprintf("%*d %s", digits, i, label))
		if float64(cell) >= letter*float64(digits+1) {
			text(left+middle, gridTop-8, ` text-anchor="middle"`, fmt.Sprint(i))
		} else {
			text(left+middle+4, gridTop-4, fmt.Sprintf(` transform="rotate(-90 %d %d)"`, left+middle+4, gridTop-4), fmt.Sprint(i))
		}
	}
	fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%d" height="%[3]d" fill="none" stroke="#bbb"/>`+"\n", left, gridTop, n*cell)
	for i, row := range m.cells {
		for j, l := range row {
			if l != nil {
				r.drawCell(&b, l, left+j*cell, gridTop+i*cell, cell)
			}
		}
	}

	y := gridTop + n*cell + 2*lineHeight
	const swatch = 48
	for i, share := range []float64{0, r.Tolerance / 2, r.Tolerance * 0.99, r.Tolerance, (1 + r.Tolerance) / 2, 1} {
		fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%d" height="14" fill="%s"/>`+"\n", margin+i*swatch, y-11, swatch, r.colour(share, i < 3))
		text(margin+i*swatch+swatch/2, y+lineHeight, ` text-anchor="middle"`, fmt.Sprintf("%.0f%%", 100*share))
	}
	text(margin+6*swatch+12, y, "", "of the usual rate; red is slow, white was not timed")
	y += 3 * lineHeight / 2
	for _, line := range r.summary() {
		y += lineHeight
		text(margin, y, "", line)
	}
	for _, line := range r.verdict() {
		y += lineHeight
		text(margin, y, ` font-weight="bold"`, line)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Menlo, Consolas, monospace" font-size="12" fill="#222">`+"\n"+
		`<title>%s</title>`+"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n",
		right+margin, y+margin, html.EscapeString(r.title()), b.Bytes())
}

// drawCell draws a link, with its rate if that fits.
func (r *Report) drawCell(b *bytes.Buffer, l *Link, x, y, size int) {
	fmt.Fprintf(b, `<rect x="%d" y="%d" width="%d" height="%[3]d" fill="%s"><title>%s to %s: %s GB/s</title></rect>`+"\n",
		x+1, y+1, size-2, r.colour(l.Share, l.Slow), html.EscapeString(r.describe(l.From)), html.EscapeString(r.describe(l.To)), rate(l.Rate))
	if letter*float64(len(rate(l.Rate))) > float64(size-4) {
		return
	}
	style := ""
	if l.Slow {
		style = ` fill="#fff" font-weight="bold"`
	}
	fmt.Fprintf(b, `<text x="%d" y="%d" text-anchor="middle" pointer-events="none"%s>%s</text>`+"\n", x+size/2, y+size/2+4, style, rate(l.Rate))
}
