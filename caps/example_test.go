package caps_test

import (
	"fmt"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
)

func ExampleCheck() {
	answer, err := caps.Check(caps.Query{
		Product: "atlas-a2", Mode: "AIV",
		Collective: hal.AllReduce, DType: hal.Int64, Op: hal.Sum,
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(answer.Verdict)
	fmt.Println(answer.Reason)
	fmt.Println(answer.Instead)
	// Output:
	// fallback
	// AIV reduces only int8, int16, int32, float16, float32 and bfloat16.
	// int32 in place of int64; or mode HOST
}
