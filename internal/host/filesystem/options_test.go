package filesystem

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMakeOptions(t *testing.T) {
	for kind, c := range map[Type]struct{ allowed, refused []string }{
		Ext4: {
			[]string{"", "-m 0 -E lazy_itable_init=0,discard", "-m0 -q", "-L file", "-O ^orphan_file -J size=64"},
			[]string{"-F", "-qF", "-n", "-S", "-t ext2", "-U clear", "-d /etc", "-z /undo", "/dev/sda", "-m 0 /dev/sda", "1000", "--", "-",
				"-L", "-L -F", "-E offset=4096", "-Ediscard,offset=1", "-J device=/dev/sda", "-O journal_dev"},
		},
		XFS: {
			[]string{"-K -m reflink=1 -d su=64k,sw=4 -L data"},
			[]string{"-f", "-Kf", "-N", "-d name=/dev/sda", "-d file", "-l size=10m,logdev=/dev/sda", "-r rtdev=/dev/sda", "-m uuid=1", "-c options=/x", "-p /x"},
		},
		Btrfs: {
			[]string{"--label=data -m single --csum xxhash"},
			[]string{"-f", "--force", "--forc", "--rootdir /etc", "-b 1G", "-U 1", "/dev/sda", "--mixed=1"},
		},
		Swap: {[]string{"-L swap"}, []string{"-f", "--offset 1"}},
	} {
		for _, options := range c.allowed {
			assert.NoError(t, kind.CheckMakeOptions(strings.Fields(options)), "%s %s", kind, options)
		}
		for _, options := range c.refused {
			assert.Error(t, kind.CheckMakeOptions(strings.Fields(options)), "%s %s", kind, options)
		}
	}
}

func TestMountOptions(t *testing.T) {
	assert.NoError(t, CheckMountOptions([]string{"defaults,discard", "errors=remount-ro", "compress=zstd:3", "subvol=data"}))
	for _, option := range []string{"bind", "noatime,remount", "loop=/dev/loop0", "offset=1", "X-mount.subdir=a", "nofail", "ro", "logdev=/dev/sda"} {
		assert.Error(t, CheckMountOptions([]string{"noatime", option}), option)
	}
}

func FuzzMakeOptions(f *testing.F) {
	f.Add("-m 0 -E discard")
	f.Add("-L -F")
	f.Add("--label= --force")
	f.Fuzz(func(t *testing.T, line string) {
		options := strings.Split(line, " ")
		forces := func(option string) bool { return slices.Contains([]string{"-f", "-F", "--force", "--"}, option) }
		for _, kind := range []Type{Ext4, XFS, Btrfs, Swap} {
			if kind.CheckMakeOptions(options) == nil {
				assert.False(t, slices.ContainsFunc(options, forces))
			}
		}
	})
}

func FuzzParseSwaps(f *testing.F) {
	f.Add(`/a b\040c`)
	f.Fuzz(func(t *testing.T, name string) {
		escaped := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(name)
		assert.Equal(t, []string{"/" + name}, parseSwaps("Filename\t\tType\n/"+escaped+" file\t\t4092\t\t0\t\t-2\n"))
	})
}
