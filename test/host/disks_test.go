package host

import (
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
	h := testhost.New(t, testhost.Options{})
	disk := h.AddDisk("data", 64<<20)
	h.Configure(disksConfig)
	fstab, blank := h.Run("cat", "/etc/fstab").Stdout, disk.Digest()

	assert.Contains(t, h.MustRun("bootagent", "plan"), "format "+disk.Device)
	sandboxed := h.Run("systemd-run", "--wait", "--pipe", "-p", "PrivateMounts=yes", testhost.AgentPath, "apply")
	assert.Contains(t, sandboxed.String(), "no other service would see this mount")
	assert.Equal(t, blank, disk.Digest())

	h.StartService()
	h.WaitReady()
	assert.Contains(t, h.MustRun("cat", "/proc/1/mounts"), disk.Device+" /mnt/disks/data ext4", "the unit's mount reaches the host")
	h.Sh(`setpriv --reuid 100 --regid 1000 --clear-groups sh -c 'echo kept >/mnt/disks/data/precious'`)
	assert.Equal(t, fstab, h.Run("cat", "/etc/fstab").Stdout)

	disk.Detach()
	h.Reboot()
	h.WaitStatusText("pd:data is not attached")
	assert.Equal(t, "pending", h.Status().Step("files.note").State)
	assert.Empty(t, h.MustRun("ls", "-A", "/mnt/disks/data"))
	disk.Attach()
	assert.Equal(t, []string{"disks.data"}, h.WaitReady().Changed())
	assert.Equal(t, "kept", h.MustRun("cat", "/mnt/disks/data/precious"))
}

func TestDisksAgentKilledAroundEachTool(t *testing.T) {
	t.Parallel()
	h := testhost.New(t, testhost.Options{})
	disk := h.AddDisk("data", 64<<20)
	h.Configure(disksConfig)
	const kill, real = `rm $0; kill -KILL $PPID`, `$(PATH=/usr/sbin:/usr/bin command -v ${0##*/}) "$@"`
	killAt := func(tool, script string) {
		h.WriteFile("/usr/local/sbin/"+tool, "#!/bin/sh\n"+script+"\n", 0o755)
		require.NotZero(t, h.Run("env", "PATH=/usr/local/sbin", testhost.AgentPath, "apply").Code, tool)
		require.False(t, h.Exists("/usr/local/sbin/"+tool), "%s was not run", tool)
	}

	// A mkfs that outlives the agent keeps the next one waiting, so the disk is not formatted twice.
	killAt("mkfs.ext4", "exec >/dev/null 2>&1; mkfifo /run/go-on; "+kill+"; cat /run/go-on; "+real+" -L first")
	next := h.Start("bootagent", "apply")
	h.WaitStatusText("is locked")
	h.Sh("echo >/run/go-on")
	require.Zero(t, next.Wait().Code)
	assert.Equal(t, "first", h.MustRun("e2label", disk.Device))
	h.Sh("echo kept >/mnt/disks/data/precious")

	for _, tool := range []string{"blkid", "e2fsck", "mount", "dumpe2fs"} {
		for _, script := range []string{kill, real + "; " + kill} {
			h.Sh("chown 0 /mnt/disks/data; umount /mnt/disks/data")
			killAt(tool, script)
			h.MustApply()
			assert.Equal(t, "100\nkept\n1", h.Sh("cd /mnt/disks/data; stat -c %u .; cat precious; grep -c /mnt/disks/data /proc/mounts"), tool)
		}
	}
	assert.Empty(t, h.MustRun("ls", "-A", testhost.StateDir+"/format"))
	assert.Empty(t, h.MustApply().Changed())
}
