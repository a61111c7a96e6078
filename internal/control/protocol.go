package control

// protocol is the version of the messages below. It must rise with any change to them.
const protocol = 2

// The kinds of wire.Message, with the fields that each uses.
const (
	// Requests in a handshake. All but the first have Text: the group's id, Rank: the caller, ID: the channel.
	kindMeet   uint8 = iota + 1 // to the rendezvous
	kindData                    // a connection for Accept
	kindLocal                   // a connection for AcceptLocal
	kindSub                     // the link to the coordinator of the child group numbered ID
	kindShrunk                  // the link to the coordinator of the group that round ID of Shrink makes
	kindDirect                  // a direct link
	kindProbe                   // are you there?

	// Replies in a handshake, and to kindSub and kindShrunk once the child group is complete.
	kindOK
	kindRefusal // Code: index in refusalKinds, Ranks: the causes, Text

	// Joining, in this order.
	kindHello   // Code: protocol, Rank, ID: size, Text: job, Parts: host, process, info, then each setting's name and value
	kindGiveUp  // Code: 1 after a timeout, Text
	kindBind    // Text: the address at which other hosts reach the coordinator's
	kindBound   // Parts: the rank's TCP address and local socket
	kindWelcome // Text: the group's id, Parts: each rank's host, process, info, TCP address and local socket

	// On a link.
	kindBeat
	kindFault    // Rank, Text: Fault.Key, Data
	kindLeft     // Rank, Data: final message
	kindLost     // Rank, Code: 1 if it had given up before, Text
	kindPoll     // ID: the request, Ranks: whom to ask, or none for all, Parts: the question for each, or for all
	kindAsk      // Rank: who wants to know, ID: the poll, Data: the question
	kindAnswer   // ID: the poll, Data
	kindAnswers  // ID: the request, Ranks: those that answered and then the silent, Rank: how many are silent, Parts
	kindPing     // to the coordinator; ID: the request
	kindPong     // to kindPing and kindPoll; ID: the request, Ranks: those that the open Exchange waits for
	kindPart     // to the coordinator; Data
	kindParts    // from the coordinator; Parts, or Code: 1 if together they are too long
	kindShrink   // to the coordinator; Code: a shrinkStep, ID: the round
	kindSurvived // from the coordinator; ID: the round, Ranks: the survivors, or Code: 1 if the rank withdrew in time
)

// maxFrame limits every frame but kindWelcome and kindParts, which grow with the group. It has room for the longest
// list of ranks, a payload and a text.
const maxFrame = 3*MaxSize + MaxPayload + 16<<10

// coordinatorFrameLimit limits the frames that a coordinator sends to a group of this size.
func coordinatorFrameLimit(size int) int { return int(min(maxFrame+int64(size)*(MaxPayload+8), 1<<30)) }

func code(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}
