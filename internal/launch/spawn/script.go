package spawn

import (
	"io"
	"os"
	"strings"
)

// scriptFault returns what is wrong with the #! line of the program at path, or "". The system's own error
// for such a script is "no such file or directory" or "exec format error", which points elsewhere.
func scriptFault(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 256)) // as much as Linux looks at
	line, _, _ := strings.Cut(string(head), "\n")
	command, script := strings.CutPrefix(line, "#!")
	switch words := strings.Fields(command); {
	case strings.HasPrefix(line, "\ufeff#!"):
		return "a byte order mark hides its #! line; save it as UTF-8 without one"
	case !script || len(words) == 0:
	case strings.Contains(line, "\r"):
		return "its #! line ends in a carriage return (CRLF line ends); save it with LF line ends, or run dos2unix on it"
	default:
		if _, err := os.Stat(words[0]); err != nil {
			return "the interpreter in its #! line is missing"
		}
	}
	return ""
}
