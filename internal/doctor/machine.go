package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"bootagent/internal/cloud"
	"bootagent/internal/cloud/absent"
	"bootagent/internal/host/mounts"
)

// littleSpace is where package managers and Docker begin to fail.
const littleSpace = 100 << 20

func (d *Doctor) isOnManagedDisk(path string) bool { return d.graph != nil && d.graph.MightMount(path) }

// writable asks for one check of each mount that holds one of the paths.
func (c *Checks) writable(paths []string) {
	for _, path := range paths {
		mount, err := mounts.Holding(path)
		if err != nil {
			continue // There is no mount table to go by.
		}
		c.Add("mount "+mount.Mountpoint, "", func(context.Context) (string, error) {
			if mounts.HasOption(mount, "ro") {
				return "", fmt.Errorf("is read-only (ro), so %s cannot be written; choose a path on a writable mount", path)
			}
			var space unix.Statfs_t
			if err := unix.Statfs(mount.Mountpoint, &space); err != nil {
				return "", err
			}
			free, size := float64(space.Bavail)*float64(space.Bsize), float64(space.Blocks)*float64(space.Bsize)
			switch {
			case size > 0 && space.Bfree == 0:
				return "", errors.New("is full; free some space, or enlarge the disk")
			case space.Files > 0 && space.Ffree == 0:
				return "", errors.New("has no inodes left; remove some files, or enlarge the disk")
			case free < min(littleSpace, size/10):
				return "", Warning(fmt.Errorf("has only %s free; free some space, or enlarge the disk", units.BytesSize(free)))
			}
			found := mount.FSType + ", writable, " + units.BytesSize(free) + " free"
			if mounts.HasOption(mount, "noexec") {
				found += ", noexec"
			}
			return found, nil
		})
	}
}

// identity names the VM and its role, which is whom a denial is about.
func (d *Doctor) identity(ctx context.Context) (string, error) {
	if d.Cloud.Provider == cloud.None {
		return "none, so credentials come from the environment alone", nil
	}
	facts, err := d.Cloud.Facts(ctx)
	if err != nil {
		return "", fmt.Errorf("%w; check --cloud, and that the metadata service is enabled and not firewalled", err)
	}
	kind, read, item := "IAM role", d.Cloud.AWS.Metadata, "iam/security-credentials/"
	if facts.Provider == cloud.GCP {
		kind, read, item = "service account", d.Cloud.GCP.Metadata, "instance/service-accounts/default/email"
	}
	found := fmt.Sprintf("%s instance %s in %s of %s", facts.Provider, facts.InstanceID, facts.Zone, cmp.Or(facts.Account, facts.Project))
	role, err := read(ctx, item)
	if errors.Is(err, absent.Err) {
		return "", Warning(fmt.Errorf("%s has no %s; attach one if the config reads a store", found, kind))
	}
	return fmt.Sprintf("%s, with the %s %s", found, kind, strings.TrimSpace(role)), err
}
