package control

import (
	"io"

	"github.com/ccl/ccl/internal/control/wire"
)

// protocol is the version of the messages below. It must rise with any change to them.
const protocol = 6

var codec = wire.Codec{
	1: &requestMsg{}, &giveUpMsg{}, &bindMsg{}, &memberMsg{}, &welcomeMsg{},
	8: &okMsg{}, 9: &refusalMsg{}, 10: &helloMsg{},
	&heartbeatMsg{}, &faultMsg{}, &leftMsg{}, &lostMsg{}, &pollMsg{}, &askMsg{}, &answerMsg{}, &answersMsg{},
	&pingMsg{}, &pongMsg{}, &partMsg{}, &partsMsg{}, &voteMsg{}, &withdrawnMsg{}, &survivorsMsg{}, &cutMsg{}, &vouchMsg{},
}

var okFrame, refusalFrame = codec.Encode(&okMsg{}), codec.Encode(&refusalMsg{})

// A purpose is what a connection is for.
type purpose uint8

const (
	forJoin   purpose = iota // to the rendezvous
	forData                  // for Accept
	forLocal                 // for AcceptLocal
	forSub                   // the link to the coordinator of the child group whose id is the channel
	forShrink                // the same for the group that Shrink makes in the round that is the channel
	forDirect                // a direct link
	forProbe                 // only to see that the peer is alive
	forReset                 // the same, and to tell it that the link to it was reset
	forPath                  // a further path of a bond
)

// The handshake and the start of a join. These four keep their numbers and layouts in every version, so that ranks
// can tell each other that their versions differ.
type (
	requestMsg struct {
		Purpose purpose
		Rank    int
		Channel uint64
		_       [1]byte
		Group   string
		_       [2]byte
	}
	okMsg      struct{ _ [7]byte } // also says that a child group is complete
	refusalMsg struct {
		Kind  uint8 // index in refusalKinds
		_     [2]byte
		Peers []int
		Text  string
		_     [2]byte
	}
	helloMsg struct {
		Protocol uint8
		Rank     int
		Size     uint64
		_        [1]byte
		Job      string
		_        [1]byte
		Settings []string // each name and then its value
	}
)

// The rest of a join, in this order. A rank may give up in place of describing itself.
type (
	bindMsg struct {
		Addr  string // at which other hosts reach rank 0's
		Token string // for a rank that proved the user's secret
	}
	memberMsg struct {
		Host, Name, Process, TCP, Local string
		Device                          uint64 // one more than Config.Device
		Info                            []byte
		Others                          []string // like TCP, on its further interfaces
	}
	giveUpMsg struct {
		TimedOut bool
		Why      string
	}
	welcomeMsg struct {
		Group   string
		Members []memberMsg
	}
)

// On a link. A reply carries the ID of what it answers.
type (
	heartbeatMsg struct{}
	faultMsg     struct {
		Rank int
		Fault
	}
	leftMsg struct {
		Rank  int
		Final []byte
	}
	lostMsg struct {
		Rank int
		Loss
	}
	cutMsg struct { // to the coordinator: the sender's connection to Peer has failed
		Peer int
		Why  string
	}

	pollMsg struct { // gets a pongMsg at once, and then an answersMsg
		ID        uint64
		Ranks     []int    // whom to ask, or none for all
		Questions [][]byte // one for each, or one for all
	}
	askMsg struct {
		ID       uint64
		Asker    int
		Question []byte
	}
	answerMsg struct {
		ID   uint64
		Data []byte
	}
	answersMsg struct {
		ID uint64
		Answers
	}
	vouchMsg struct { // to the coordinator: gets a pongMsg if Rank answers a ping
		ID   uint64
		Rank int
	}
	pingMsg struct{ ID uint64 }
	pongMsg struct {
		ID      uint64
		Awaited []int // by the open Exchange
	}

	partMsg  struct{ Data []byte }
	partsMsg struct{ Parts [][]byte } // none if together they are too long

	voteMsg struct {
		Round uint64
		Step  shrinkStep
	}
	withdrawnMsg struct{}
	survivorsMsg struct {
		Round uint64
		Ranks []int
	}
)

// maxFrame limits every frame but a welcomeMsg and a partsMsg, which grow with the group. It has room for the longest
// list of ranks, a payload and a text.
const maxFrame = 3*MaxSize + MaxPayload + 16<<10

// coordinatorFrameLimit limits the frames that a coordinator sends to a group of this size.
func coordinatorFrameLimit(size int) int {
	return int(min(maxFrame+int64(size)*(MaxPayload+8), wire.MaxFrame))
}

// readMessage reads a message of at most limit bytes, in which every rank is below size.
func readMessage(r io.Reader, limit, size int) (wire.Message, error) {
	frame, err := wire.ReadFrame(r, limit)
	if err != nil {
		return nil, err
	}
	return codec.Decode(frame, size)
}
