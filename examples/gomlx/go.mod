module github.com/ccl/ccl/examples/gomlx

go 1.27

toolchain go1.27.3

require (
	github.com/gomlx/compute v0.1.44
	github.com/gomlx/gomlx v0.28.51
	github.com/ccl/ccl v0.0.0-20261231125555-f5ed8ecd8bf2
	github.com/ccl/ccl/ddp/ddpgomlx v0.0.0-20261231125555-f5ed8ecd8bf2
	github.com/ccl/ccl/examples v0.0.0-20261231125555-f5ed8ecd8bf2
)

require (
	github.com/NVIDIA/go-nvml v0.12.9-0 // indirect
	github.com/go-logr/logr v1.4.3 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/pkg/errors v0.9.1 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/exp v0.0.0-20260908205506-85c1c2202aba // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	k8s.io/klog/v2 v2.140.0 // indirect
)

replace github.com/ccl/ccl => ../..

replace github.com/ccl/ccl/ddp/ddpgomlx => ../../ddp/ddpgomlx

replace github.com/ccl/ccl/examples => ..

replace github.com/ccl/ccl/ddp/ddpgorgonia => ../../ddp/ddpgorgonia
