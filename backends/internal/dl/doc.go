// Package dl finds and loads vendors' shared libraries at run time, so that building needs no SDK.
// It is empty without a vendor's build tag.
package dl
