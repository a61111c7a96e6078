package envfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKubernetes(t *testing.T) {
	const head = "{apiVersion: v1, kind: Pod}\n---\napiVersion: v1\n" // a case starts on line 4
	const pod = "kind: Pod\ncontainers:\n"                            // and a container on line 6
	for text, want := range map[string]string{
		pod + "- env:\n  - name: NCCL_DEBUG\n    value: INFO\n  - {name: A, value: 1}":          "",
		pod + "- env:\n  - value: 8M\n    name: NCCL_BUFFSIZE":                                  "8 error NCCL_BUFFSIZE",
		pod + "- env: [{name: NCCL_IB_DISABLE, value: 1}]":                                      "6 error NCCL_IB_DISABLE",
		pod + "- env: [{name: GOCCL_CHECK, value: off}]":                                        "6 error GOCCL_CHECK",
		pod + "- env: [{name: GOCCL_CHECK, value: 'off'}]":                                      "",
		pod + "- env: [{name: NCCL_DEBGU, value: INFO}]":                                        "6 warning NCCL_DEBGU",
		pod + "- env: [{name: NCCL_DEBUG, vaule: INFO}]":                                        "6 warning NCCL_DEBUG",
		pod + "- env: [{name: NCCL_DEBUG, value: $(LEVEL)}]":                                    "6 not checked NCCL_DEBUG",
		pod + "- env: [{name: NCCL_DEBUG, value: $LEVEL}]":                                      "6 not checked NCCL_DEBUG",
		pod + "- env: [{name: NCCL_DEBUG, value: {{ .level }}}]":                                "6 not checked NCCL_DEBUG",
		pod + "- env: [{name: NCCL_DEBUG, valueFrom: {a: b}}]":                                  "6 not checked NCCL_DEBUG",
		pod + "- env: [{name: OPTIONS, value: -x NCCL_DEBUG=LOUD}]":                             "6 not checked NCCL_DEBUG",
		pod + "- env: {NCCL_DEBUG: INFO}":                                                       "6 error NCCL_DEBUG",
		pod + "- env: [NCCL_DEBUG=INFO]":                                                        "6 error NCCL_DEBUG",
		pod + "- env:\n  - name: NCCL_DEBUG\n    name: A":                                       "7 not checked NCCL_DEBUG; 8 warning ",
		pod + "- args: [mpirun, -x, NCCL_DEBUG=LOUD]":                                           "6 error NCCL_DEBUG",
		pod + "- command: [bash, -c]\n  args:\n  - |\n    a\n    NCCL_DEBUG=LOUD b":             "10 error NCCL_DEBUG",
		pod + "- command:\n  - sh\n  - -c\n  - >\n    mpirun\n    -x NCCL_ALGO=Rign":            "11 error NCCL_ALGO",
		pod + "- command: [python, -c, 'set(\"NCCL_DEBUG\")']":                                  "6 not checked NCCL_DEBUG",
		pod + "- env: [{name: NCCL_MIN_CTAS, value: '8'}]\n- args: [NCCL_MAX_CTAS=4]":           "",
		pod + "- env: &e [{name: NCCL_MIN_CTAS, value: '8'}]\n- env: *e":                        "",
		pod + "- env: [{name: NCCL_MIN_CTAS, value: '8'},\n {name: NCCL_MAX_CTAS, value: '4'}]": "6 warning NCCL_MIN_CTAS",

		pod + "- env: [{name: NCCL_IB_HCA, value: mlx5_0,mlx5_1}]":                     "6 error NCCL_IB_HCA",
		pod + "- envs: [{name: NCCL_DEBUG, value: INFO}]":                              "6 error NCCL_DEBUG",
		pod + "- environment: {NCCL_DEBUG: INFO}":                                      "6 error NCCL_DEBUG",
		"kind: Pod\nspec:\n  containers: []\n  env: [{name: NCCL_DEBUG, value: INFO}]": "7 error NCCL_DEBUG",

		"kind: TrainJob\ntrainer: {env: [{name: NCCL_DEBUG, value: LOUD}]}":                       "5 error NCCL_DEBUG",
		"kind: ConfigMap\ndata:\n  NCCL_DEBUG: LOUD\n  NCCL_IB_TC: 1":                             "6 error NCCL_DEBUG; 7 error NCCL_IB_TC",
		"kind: ConfigMap\ndata:\n  nccl.conf: |\n    A=1\n    NCCL_NET=\"IB\"":                    "8 error NCCL_NET",
		"kind: ConfigMap\ndata:\n  run.sh: |\n    export NCCL_NET=\"IB\"":                         "",
		"kind: ConfigMap\ndata:\n  run.py: |\n    x['NCCL_NET'] = 1":                              "7 not checked NCCL_NET",
		"kind: Secret\ndata:\n  NCCL_DEBUG: SU5GTw==\n  NCCL_ALGO: UmlnbG==\n  GOCCL_CHECK: b2Zm": "7 error NCCL_ALGO",
	} {
		assert.Equal(t, want, briefAs(t, YAML, head+text), text)
	}
}

func TestCompose(t *testing.T) {
	for text, want := range map[string]string{
		"environment: {NCCL_DEBUG: INFO, NCCL_IB_DISABLE: 1, NCCL_IB_TC: 0o20, GOCCL_CHECK: off}": "",
		"environment:\n  - NCCL_ALGO=ring;allreduce:tree\n  - 'NCCL_SOCKET_IFNAME==eth0'":         "",

		"environment: {NCCL_IB_DISABLE: true}":             "2 error NCCL_IB_DISABLE",
		"environment: {GOCCL_RELEASE: 2.30}":               "2 warning GOCCL_RELEASE",
		"environment: [NCCL_BUFFSIZE=8M]":                  "2 error NCCL_BUFFSIZE",
		"environment: [NCCL_NET=\"IB\"]":                   "2 error NCCL_NET",
		"environment:\n  - NCCL_DEBUG: INFO":               "3 error NCCL_DEBUG",
		"environment: [NCCL_DEBUG]":                        "2 not checked NCCL_DEBUG",
		"environment:\n   NCCL_DEBUG:":                     "3 not checked NCCL_DEBUG",
		"environment:\n   NCCL_DEBUG: ${LEVEL:-INFO}":      "3 not checked NCCL_DEBUG",
		"environment:\n   NCCL_DEBUG: $$LEVEL":             "3 error NCCL_DEBUG",
		"command: bash -c 'NCCL_DEBUG=LOUD run $$X'":       "2 error NCCL_DEBUG",
		"command: [sh, -c, \"NCCL_DEBUG='${LEVEL}' run\"]": "2 not checked NCCL_DEBUG",

		"environment: {NCCL_IB_TC: 0106}":      "2 warning NCCL_IB_TC",
		"a: {environments: [NCCL_DEBUG=INFO]}": "2 error NCCL_DEBUG",
		"a: {env: {NCCL_DEBUG: INFO}}":         "2 error NCCL_DEBUG",
		"a: {x-base: &x {NCCL_DEBUG: INFO}, environment: *x, command: [env, NCCL_ALGO=Ring, run], build: {args: [NCCL_DEBUG=INFO]}}": "",

		"x: &x {NCCL_MIN_CTAS: 8}\n  environment: {<<: *x, NCCL_MAX_CTAS: 4}":                     "2 warning NCCL_MIN_CTAS",
		"x: &x {NCCL_MIN_CTAS: 8}\n  environment: {NCCL_MIN_CTAS: 2, <<: [*x], NCCL_MAX_CTAS: 4}": "",
		"environment: &x {<<: *x, NCCL_DEBUG: LOUD}":                                              "2 error NCCL_DEBUG",
	} {
		text = "services: \n  " + text
		assert.Equal(t, want, briefAs(t, YAML, text), text)
		assert.Equal(t, want, briefAs(t, YAML, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), text)
	}
}

func TestOtherYAMLIsNeverPassed(t *testing.T) {
	assert.Equal(t, "1 not checked ", briefAs(t, YAML, ""))
	assert.Equal(t, "1 not checked ", briefAs(t, YAML, "envs: {NCCL_DEBUG: INFO}"))
	assert.Equal(t, "1 not checked ; 2 error NCCL_DEBUG", briefAs(t, YAML, "envs:\n  NCCL_DEBUG: LOUD\n---\n"))
	_, err := Check(strings.NewReader("a: 1\n{{- if .b }}\nb: 2\n{{- end }}"), YAML)
	assert.ErrorContains(t, err, "helm template")
}

func TestAliasesCannotMultiplyTheWork(t *testing.T) {
	var text strings.Builder
	text.WriteString("x: &x [" + strings.Repeat("1,", 3000) + "]\nservices:\n")
	for i := range 1000 {
		fmt.Fprintf(&text, "  s%d: {args: *x}\n", i)
	}
	_, err := Check(strings.NewReader(text.String()), YAML)
	require.ErrorContains(t, err, "aliases expand")
}
