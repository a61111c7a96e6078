// Package dl finds and loads vendors' shared libraries at run time, so that building needs no SDK.
// It is empty without cgo.
package dl
