module github.com/ccl/ccl/examples

go 1.26.0

require (
	github.com/ccl/ccl v0.0.0
	gonum.org/v1/gonum v0.17.0
)

require (
	github.com/NVIDIA/go-nvml v0.13.4-1 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/ccl/ccl => ..
