package msccl

import (
	"fmt"
	"math"

	"github.com/ccl/ccl/hal"
)

// encode writes the XML. The vendors' parsers take only double quotes, single spaces, one line for a tag, and no declaration.
// They also want every attribute, used or not.
func (p *program) encode() []byte {
	bit := map[bool]int{true: 1}
	coll := collectives[p.kind]
	if p.kind == hal.ReduceScatter && p.dialect == MSCCL {
		coll = reduceScatterInMSCCL
	}
	b := fmt.Appendf(nil, `<algo name="%s" proto="Simple" nchannels="%d" nchunksperloop="%d" ngpus="%d" coll="%s" inplace="%d"`,
		p.name, p.channels, p.chunks, len(p.gpus), coll, bit[p.inPlace])
	end := min(p.maxBytes, math.MaxInt64-1) + 1
	if p.dialect == RCCL {
		b, end = fmt.Appendf(b, ` outofplace="%d"`, bit[p.outOfPlace]), p.maxBytes%math.MaxInt64
	}
	b = fmt.Appendf(b, " minBytes=\"%d\" maxBytes=\"%d\">\n", p.minBytes, end)
	for _, g := range p.gpus {
		b = fmt.Appendf(b, "  <gpu id=\"%d\" i_chunks=\"%d\" o_chunks=\"%d\" s_chunks=\"%d\">\n", g.rank, g.lengths[input], g.lengths[output], g.lengths[scratch])
		for _, tb := range g.blocks {
			b = fmt.Appendf(b, "    <tb id=\"%d\" send=\"%d\" recv=\"%d\" chan=\"%d\">\n", tb.id, tb.send, tb.recv, tb.channel)
			for _, s := range tb.steps {
				src, dst := s.src, s.dst
				if !s.readsSrc {
					src = dst
				} else if !s.writesDst {
					dst = src
				}
				b = fmt.Appendf(b, `      <step s="%d" type="%s" srcbuf="%c" srcoff="%d" dstbuf="%c" dstoff="%d" cnt="%d" depid="%d" deps="%d" hasdep="%d"/>`+"\n",
					s.index, s.name, bufferNames[src.buffer], src.offset, bufferNames[dst.buffer], dst.offset, s.count, s.depBlock, s.depStep, bit[s.announces])
			}
			b = append(b, "    </tb>\n"...)
		}
		b = append(b, "  </gpu>\n"...)
	}
	return append(b, "</algo>\n"...)
}
