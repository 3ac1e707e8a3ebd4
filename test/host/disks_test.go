package host

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

const disksConfig = `version: 1
disks:
  data: {device: "pd:data", mount: /mnt/disks/data, owner: "100:1000"}
files:
  note: {path: /mnt/disks/data/note, content: managed}
`

func TestDisksAcrossBoots(t *testing.T) {
	t.Parallel()
	host := testhost.New(t, testhost.Options{})
	disk := host.AddDisk("data", 64<<20)
	host.Configure(disksConfig)
	fstab, blank := host.Run("cat", "/etc/fstab").Stdout, disk.Digest()

	assert.Contains(t, host.MustRun("bootagent", "plan"), "format "+disk.Device)
	sandboxed := host.Run("systemd-run", "--wait", "--pipe", "-p", "PrivateMounts=yes", testhost.AgentPath, "apply")
	assert.Contains(t, sandboxed.String(), "no other service would see this mount")
	assert.Equal(t, blank, disk.Digest())

	host.StartService()
	host.WaitState("ready")
	assert.Contains(t, host.MustRun("cat", "/proc/1/mounts"), disk.Device+" /mnt/disks/data ext4", "the unit's mount reaches the host")
	host.Sh(`setpriv --reuid 100 --regid 1000 --clear-groups sh -c 'echo kept >/mnt/disks/data/precious'`)
	assert.Equal(t, fstab, host.Run("cat", "/etc/fstab").Stdout)

	disk.Detach()
	host.Reboot()
	host.Eventually("the wait for the disk", func() bool {
		return strings.Contains(host.Run("bootagent", "status").Stdout, "pd:data is not attached")
	})
	assert.Equal(t, "pending", host.Status().Step("files.note").State)
	assert.Empty(t, host.MustRun("ls", "-A", "/mnt/disks/data"))
	disk.Attach()
	assert.Equal(t, []string{"disks.data"}, host.WaitState("ready").Changed())
	assert.Equal(t, "kept", host.MustRun("cat", "/mnt/disks/data/precious"))
}

func TestDisksAgentKilledAroundEachTool(t *testing.T) {
	t.Parallel()
	host := testhost.New(t, testhost.Options{})
	disk := host.AddDisk("data", 64<<20)
	host.Configure(disksConfig)
	const kill, real = `rm $0; kill -KILL $PPID`, `$(PATH=/usr/sbin:/usr/bin command -v ${0##*/}) "$@"`
	killAt := func(tool, script string) {
		host.WriteFile("/usr/local/sbin/"+tool, "#!/bin/sh\n"+script+"\n", 0o755)
		require.NotZero(t, host.Run("env", "PATH=/usr/local/sbin", testhost.AgentPath, "apply").Code, tool)
		require.False(t, host.Exists("/usr/local/sbin/"+tool), "%s was not run", tool)
	}

	// A mkfs that outlives the agent keeps the next one waiting, so the disk is not formatted twice.
	killAt("mkfs.ext4", "exec >/dev/null 2>&1; mkfifo /run/go-on; "+kill+"; cat /run/go-on; "+real+" -L first")
	next := host.Start("bootagent", "apply")
	host.Eventually("the wait for the lock", func() bool {
		return strings.Contains(host.Run("bootagent", "status").Stdout, "is locked")
	})
	host.Sh("echo >/run/go-on")
	require.Zero(t, next.Wait().Code)
	assert.Equal(t, "first", host.MustRun("e2label", disk.Device))
	host.Sh("echo kept >/mnt/disks/data/precious")

	for _, tool := range []string{"blkid", "e2fsck", "mount", "dumpe2fs"} {
		for _, script := range []string{kill, real + "; " + kill} {
			host.Sh("chown 0 /mnt/disks/data; umount /mnt/disks/data")
			killAt(tool, script)
			host.MustApply()
			assert.Equal(t, "100\nkept\n1", host.Sh("cd /mnt/disks/data; stat -c %u .; cat precious; grep -c /mnt/disks/data /proc/mounts"), tool)
		}
	}
	assert.Empty(t, host.MustRun("ls", "-A", testhost.StateDir+"/format"))
	assert.Empty(t, host.MustApply().Changed())
}
