package configs_test

import (
	"fmt"
	"io/fs"

	"github.com/ccl/ccl/configs"
)

func Example() {
	text, err := fs.ReadFile(configs.FS, "products.yaml")
	fmt.Println(len(text) > 0, err)
	// Output: true <nil>
}
