// Package jobtest tests whole jobs through the public API: real processes that are killed, frozen or late, a seeded
// run of random faults, and, under the netns tag, hosts on a network that is slow or breaks. The tests need Linux.
package jobtest
