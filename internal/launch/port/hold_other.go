//go:build !linux

package port

func hold() (Reservation, bool) { return Reservation{}, false }
