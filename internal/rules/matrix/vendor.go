package matrix

import (
	"slices"
	"sync"

	"github.com/ccl/ccl/configs"
	"github.com/ccl/ccl/internal/rules/data"
)

// Vendor is one entry of configs/products.yaml; configs/README.md describes the fields.
type Vendor struct {
	Backend string `yaml:"backend"`
	PCI     struct {
		Vendor  string   `yaml:"vendor"`
		ID      string   `yaml:"id"`
		Classes []string `yaml:"classes"`
		Devices []string `yaml:"devices"`
	} `yaml:"pci"`
	ShareDevice map[string]string `yaml:"share_device"`
	RankTable   bool              `yaml:"rank_table"`
	Products    []Product         `yaml:"products"`
}

var loadVendors = sync.OnceValue(func() []Vendor {
	vendors, err := data.Read[[]Vendor](configs.FS, "products.yaml")
	if err != nil {
		panic(err) // the file is part of the program, and without it a tagged build would run on the fake
	}
	return *vendors
})

// Vendors lists the vendors in order of preference. The caller must not change them.
func Vendors() []Vendor { return loadVendors() }

// VendorOf returns the vendor of a backend, or the zero Vendor if it has none.
func VendorOf(backend string) Vendor {
	if i := slices.IndexFunc(Vendors(), func(v Vendor) bool { return v.Backend == backend }); i >= 0 {
		return Vendors()[i]
	}
	return Vendor{}
}
