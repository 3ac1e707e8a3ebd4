package cloud

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/cloud/metadata"
)

// Facts describe the VM. A fact that its cloud does not have is empty.
type Facts struct {
	Provider     Provider `json:"provider"`
	InstanceID   string   `json:"instance_id"`
	InstanceName string   `json:"instance_name"`
	InstanceType string   `json:"instance_type"`
	Region       string   `json:"region"`
	Zone         string   `json:"zone"`
	Account      string   `json:"account"`
	Project      string   `json:"project"`
	Partition    string   `json:"partition"`
	PrivateIP    string   `json:"private_ip"`
}

// Map returns the facts under the names that templates use.
func (f Facts) Map() map[string]string {
	return map[string]string{
		"provider": string(f.Provider), "instance_id": f.InstanceID, "instance_name": f.InstanceName,
		"instance_type": f.InstanceType, "region": f.Region, "zone": f.Zone, "account": f.Account,
		"project": f.Project, "partition": f.Partition, "private_ip": f.PrivateIP,
	}
}

// InstanceID tells this machine from its clones: the cloud's id, or without one the machine id.
func (c *Cloud) InstanceID(ctx context.Context) (string, error) {
	return c.instanceID.Get(ctx, func(ctx context.Context) (id string, err error) {
		switch c.Provider {
		case AWS:
			id, err = c.AWS.Metadata(ctx, "instance-id")
		case GCP:
			id, err = c.GCP.Metadata(ctx, "instance/id")
		default:
			return machineID()
		}
		return id, metadata.Required(err, "read the instance id")
	})
}

func machineID() (string, error) {
	content, _ := os.ReadFile("/etc/machine-id")
	if id := strings.TrimSpace(string(content)); id != "" && id != "uninitialized" {
		return id, nil
	}
	return "", errors.New("this machine has no identity: /etc/machine-id is missing or empty; run systemd-machine-id-setup, or name the cloud with --cloud")
}

// Facts reads the facts, once.
func (c *Cloud) Facts(ctx context.Context) (Facts, error) {
	return c.facts.Get(ctx, func(ctx context.Context) (Facts, error) {
		switch c.Provider {
		case AWS:
			return c.awsFacts(ctx)
		case GCP:
			return c.gcpFacts(ctx)
		}
		id, _ := machineID() // A laptop or a container may have none.
		return Facts{Provider: None, InstanceID: id}, nil
	})
}

func (c *Cloud) awsFacts(ctx context.Context) (Facts, error) {
	identity, err := c.AWS.Identity(ctx)
	if err != nil {
		return Facts{}, err
	}
	name, err := c.AWS.Metadata(ctx, "tags/instance/Name")
	if err != nil && !errors.Is(err, absent.Err) {
		return Facts{}, fmt.Errorf("read the instance's Name tag: %w", err)
	}
	return Facts{
		Provider: AWS, InstanceID: identity.InstanceID, InstanceName: name, InstanceType: identity.InstanceType,
		Region: identity.Region, Zone: identity.AvailabilityZone, Account: identity.AccountID,
		Partition: identity.Partition(), PrivateIP: identity.PrivateIP,
	}, nil
}

func (c *Cloud) gcpFacts(ctx context.Context) (Facts, error) {
	facts := Facts{Provider: GCP}
	var group errgroup.Group
	for item, fact := range map[string]*string{
		"instance/id":                      &facts.InstanceID,
		"instance/name":                    &facts.InstanceName,
		"instance/machine-type":            &facts.InstanceType,
		"instance/zone":                    &facts.Zone,
		"instance/network-interfaces/0/ip": &facts.PrivateIP,
		"project/project-id":               &facts.Project,
	} {
		group.Go(func() (err error) {
			*fact, err = c.GCP.Fact(ctx, item)
			if fact == &facts.PrivateIP && errors.Is(err, absent.Err) {
				return nil // An IPv6-only VM.
			}
			return metadata.Required(err, "describe the instance")
		})
	}
	if err := group.Wait(); err != nil {
		return Facts{}, err
	}
	facts.InstanceType, facts.Zone = path.Base(facts.InstanceType), path.Base(facts.Zone)
	facts.Region = facts.Zone[:max(strings.LastIndex(facts.Zone, "-"), 0)]
	return facts, nil
}
