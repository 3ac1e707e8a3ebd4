package systemd_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"bootagent/internal/host/systemd"
)

func TestRenderEscapesWhatSystemdWouldExpand(t *testing.T) {
	var file systemd.File
	file.Service.Add("ExecStart", systemd.Value{})
	file.Service.Add("ExecStart", systemd.Command("/opt/my app/run", "--flag=a", "$HOME", "%h", "", ";", "a\nUser=root", `"\`))
	file.Service.Add("Environment", systemd.Words("PRICE=$5 100%"))
	file.Service.Add("TimeoutStopSec", systemd.Duration(1500*time.Millisecond))
	file.Unit.Add("Description", systemd.Text("100% up"))

	content, err := file.Render()
	require.NoError(t, err)
	assert.True(t, systemd.IsOurs(content))
	assert.Equal(t, systemd.Header+`
[Unit]
Description=100%% up

[Service]
ExecStart=
ExecStart="/opt/my app/run" --flag=a "$$HOME" "%%h" "" ";" "a\x0aUser=root" "\"\\"
Environment="PRICE=$5 100%%"
TimeoutStopSec=1500ms
`, string(content))
}

func TestRenderRefusesWhatItCannotWrite(t *testing.T) {
	for name, value := range map[string]systemd.Value{
		"newline":            systemd.Text("a\nUser=root"),
		"carriage return":    systemd.Raw("a\rUser=root"),
		"trailing backslash": systemd.Text(`a\ `),
		"NUL":                systemd.Words("a\x00"),
		"privilege prefix":   systemd.Command("+/bin/true"),
		"no program":         systemd.Command(),
	} {
		var file systemd.File
		file.Service.Add("Key", value)
		_, err := file.Render()
		assert.ErrorContains(t, err, `the directive "Key"`, name)
	}
	var file systemd.File
	file.Service.Add("User=root\nKey", systemd.Text("a"))
	_, err := file.Render()
	assert.ErrorContains(t, err, "not the name of a systemd directive")
}

func FuzzAValueIsOneDirective(f *testing.F) {
	for _, seed := range []string{"", "a\nB=c", "a\\", "a\\\t", "\r[Install]", "%n$X\"'", "\u2028", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, value := range []systemd.Value{systemd.Raw(text), systemd.Text(text), systemd.Words(text), systemd.Command("/bin/echo", text)} {
			var file systemd.File
			file.Service.Add("First", value)
			file.Service.Add("Last", systemd.Text("kept"))
			content, err := file.Render()
			if err != nil || len(content) > unit.SYSTEMD_LINE_MAX {
				continue
			}
			options, err := unit.DeserializeOptions(bytes.NewReader(content))
			require.NoError(t, err)
			require.Len(t, options, 2)
			assert.Equal(t, unit.NewUnitOption("Service", "Last", "kept"), options[1])
		}
	})
}

func TestEnvironmentFile(t *testing.T) {
	content, err := systemd.EnvironmentFile(map[string]string{"B": "$x\nC=\"", "A": ""})
	require.NoError(t, err)
	assert.Equal(t, "A=\"\"\nB=\"\\$x\nC=\\\"\"\n", string(content))

	_, err = systemd.EnvironmentFile(map[string]string{"A=1\nB": ""})
	assert.Error(t, err)
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"app", "app.timer", "getty@tty1", "php8.2-fpm", `mnt-my\x2ddata.mount`} {
		assert.NoError(t, systemd.CheckName(name), name)
	}
	for _, name := range []string{"", "../app", "a b", "app@.service", "-app", "a\n", strings.Repeat("a", 250)} {
		assert.Error(t, systemd.CheckName(name), name)
	}
}
