package cloud

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// Provider names the cloud that this machine runs in.
type Provider string

// The providers.
const (
	AWS  Provider = "aws"
	GCP  Provider = "gcp"
	None Provider = "none"
)

// ParseProvider reads the --cloud flag. It detects the provider for "auto".
func ParseProvider(name string) (Provider, error) {
	switch provider := Provider(name); provider {
	case AWS, GCP, None:
		return provider, nil
	case "auto", "":
		return detect(os.DirFS("/sys")), nil
	}
	return "", errors.New("the cloud must be auto, aws, gcp or none")
}

// detect reads the provider from the firmware's DMI tables. It never uses the network.
func detect(sys fs.FS) Provider {
	read := func(path string) string {
		content, _ := fs.ReadFile(sys, path) // Any of them may be missing, or for root only.
		return strings.TrimSpace(string(content))
	}
	dmi := func(name string) string { return read("class/dmi/id/" + name) }
	// One random UUID in 4096 starts with ec2, so on Xen a second sign must agree.
	isEC2UUID := func(uuid string) bool { return strings.HasPrefix(strings.ToLower(uuid), "ec2") }
	switch {
	case dmi("sys_vendor") == "Amazon EC2", dmi("bios_vendor") == "Amazon EC2",
		strings.HasSuffix(dmi("bios_version"), ".amazon"),
		isEC2UUID(read("hypervisor/uuid")) && (dmi("sys_vendor") == "" || isEC2UUID(dmi("product_serial"))):
		return AWS
	case dmi("product_name") == "Google Compute Engine", dmi("product_name") == "Google",
		strings.HasPrefix(dmi("product_serial"), "GoogleCloud-"):
		return GCP
	}
	return None
}
