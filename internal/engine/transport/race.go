//go:build race && linux

package transport

const raceDetector = true
