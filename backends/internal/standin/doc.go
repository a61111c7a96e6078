// Package standin is for tests of the vendor backends. It builds and controls the stand-in libraries of ci/standin,
// and holds the tests that every such backend must pass. It is empty without cgo.
package standin
