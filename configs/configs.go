// Package configs holds the data that ccl is built with: the product rules, the catalogues of environment variables
// and the presets. README.md in this folder describes the files.
package configs

import "embed"

// FS holds the YAML files. Their names and schemas may change; programs should ask package caps.
//
//go:embed *.yaml rules env
var FS embed.FS
