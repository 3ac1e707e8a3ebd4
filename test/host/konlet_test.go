package host

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/test/testhost"
)

const konletDeclaration = `
apiVersion: v1
kind: Pod
spec:
  containers:
    - name: instance-1
      image: %s
      command: [/usr/local/bin/webapp, -write, /data/events]
      args: [--, "{{.Name}}", 1.10]
      env:
        - {name: GREETING, value: "{{ .secrets.none }} $HOME"}
        - {name: NUMBER, value: 010}
      tty: true
      volumeMounts:
        - {name: pd-0, mountPath: /data}
        - {name: tmpfs-0, mountPath: /cache}
        - {name: host, mountPath: /host, readOnly: true}
  restartPolicy: Always
  volumes:
    - {name: pd-0, gcePersistentDisk: {pdName: data-disk, fsType: ext4}}
    - {name: tmpfs-0, emptyDir: {medium: Memory}}
    - {name: host, hostPath: {path: /var/log}}
`

// konletPlan drops the order, which varies among steps that do not wait for each other.
func konletPlan(h *testhost.Host, source string) []string {
	lines := strings.Split(regexp.MustCompile(`(?m)^ *\d+\.? +`).ReplaceAllString(h.MustRun("bootagent", "plan", "-c", source), ""), "\n")
	slices.Sort(lines)
	return lines
}

func TestKonletDeclarationBootsOnCOS(t *testing.T) {
	t.Parallel()
	const source, mounts = "gce:instance/attributes/declaration", "/mnt/disks/gce-containers-mounts"
	h := testhost.New(t, testhost.Options{COS: true, Docker: true})
	cloud, registry := h.UseGCP(), h.UseRegistry()
	image, _ := registry.Publish("app:latest", testhost.Image{Program: "webapp", Cmd: []string{"from-the-image"}})
	cloud.Metadata.SetAttribute("declaration", fmt.Sprintf(konletDeclaration, strings.TrimSuffix(image, ":latest")))
	disk := h.AddDisk("data-disk", 64<<20)
	h.InstallProgram("bootagent")
	blank := disk.Digest()

	h.WriteFile("/var/converted.yaml", h.MustRun("bootagent", "convert", source), 0o600)
	plan := konletPlan(h, source)
	assert.Contains(t, strings.Join(plan, "\n"), "format")
	assert.Equal(t, plan, konletPlan(h, "/var/converted.yaml"))

	t.Log("konlet would act on its key")
	h.WriteFile("/etc/systemd/system/konlet-startup.service", "[Service]\nExecStart=/bin/true\n", 0o644)
	cloud.Metadata.SetAttribute("gce-container-declaration", "spec: {}")
	refusal := h.Apply("-c", source)
	assert.Equal(t, 1, refusal.Code)
	assert.Contains(t, refusal.Stderr, "refusing to act beside konlet: it acts on the metadata key")
	cloud.Metadata.Delete("instance/attributes/gce-container-declaration")

	t.Log("konlet has left its container")
	h.MustRun("docker", "run", "-d", "--network=host", "--name=klt-instance-1-abcd", image)
	assert.Contains(t, h.Apply("-c", source).Stderr, "docker rm klt-instance-1-abcd")
	h.MustRun("docker", "rm", "-f", "klt-instance-1-abcd")

	t.Log("konlet is running")
	h.WriteFile("/etc/systemd/system/konlet-startup.service", "[Service]\nExecStart=/bin/sleep infinity\n", 0o644)
	h.Sh("systemctl daemon-reload; systemctl start konlet-startup")
	h.StartService("-c", source)
	h.WaitJournal("whether konlet is at work", "-u", "bootagent")
	assert.Equal(t, blank, disk.Digest())
	h.MustRun("systemctl", "stop", "konlet-startup")

	get := func(path string) string { return h.WaitHTTP("http://127.0.0.1:8080"+path, 200) }
	h.WaitReady()
	assert.Equal(t, "{{.Name}}\n1.10", get("/args"))
	assert.Equal(t, "{{ .secrets.none }} $HOME", get("/env/GREETING"))
	assert.Equal(t, "010", get("/env/NUMBER"))
	assert.Equal(t, "started\n", h.ReadFile(mounts+"/gce-persistent-disks/data-disk/events"))
	assert.Equal(t, "tmpfs 1777", h.Sh(`cd `+mounts+`/tmpfss/tmpfs-0; echo $(findmnt -no FSTYPE $PWD) $(stat -c %a .); echo cached >file`))
	assert.Equal(t, "cached\n", get("/file/cache/file"))
	assert.Equal(t, "always map[max-file:3 max-size:500m] true",
		h.MustRun("docker", "inspect", "-f", "{{.HostConfig.RestartPolicy.Name}} {{.HostConfig.LogConfig.Config}} {{.Config.Tty}}", "instance-1"))
	assert.Contains(t, h.Run("docker", "exec", "instance-1", "touch", "/host/file").Stderr, "Read-only")
	newFirewallProbe(t, h).open(overBoth("8080")...)
	assert.Empty(t, h.MustApply("-c", "/var/converted.yaml").Changed())

	t.Log("a reboot pulls again, and keeps the disk")
	registry.Publish("app:latest", testhost.Image{Program: "webapp", Env: []string{"RELEASE=2"}})
	h.Reboot()
	h.WaitReady()
	assert.Equal(t, "2", get("/env/RELEASE"))
	require.Equal(t, 2, strings.Count(get("/file/data/events"), "started"))
	assert.False(t, h.Exists(mounts+"/tmpfss/tmpfs-0/file"))
}
