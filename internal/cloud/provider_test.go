package cloud

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestDetect(t *testing.T) {
	const dmi = "class/dmi/id/"
	for name, test := range map[string]struct {
		files map[string]string
		want  Provider
	}{
		"nitro":                {map[string]string{dmi + "sys_vendor": "Amazon EC2\n"}, AWS},
		"xen, not as root":     {map[string]string{dmi + "sys_vendor": "Xen\n", dmi + "bios_version": "4.11.amazon\n"}, AWS},
		"xen without DMI":      {map[string]string{"hypervisor/uuid": "ec2e1916-9099-7caf-fd21-012345abcdef\n"}, AWS},
		"another xen's chance": {map[string]string{dmi + "sys_vendor": "Xen\n", "hypervisor/uuid": "ec2e1916-9099\n"}, None},
		"gce":                  {map[string]string{dmi + "product_name": "Google Compute Engine\n"}, GCP},
		"gce by serial":        {map[string]string{dmi + "product_serial": "GoogleCloud-12AB\n"}, GCP},
		"a chromebook":         {map[string]string{dmi + "sys_vendor": "Google\n", dmi + "product_name": "Eve\n"}, None},
		"no DMI":               {nil, None},
	} {
		sys := fstest.MapFS{}
		for path, content := range test.files {
			sys[path] = &fstest.MapFile{Data: []byte(content)}
		}
		assert.Equal(t, test.want, detect(sys), name)
	}
}
