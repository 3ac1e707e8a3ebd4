package aws

import (
	"net/url"
	"slices"
)

// InterfaceID is the primary network interface of InstanceID.
const InterfaceID = "eni-0123456789abcdef0"

// An Address is an Elastic IP.
type Address struct {
	AllocationID string `xml:"allocationId"`
	PublicIP     string `xml:"publicIp"`
	// InstanceID is empty while it is free.
	InstanceID string `xml:"instanceId,omitempty"`
}

// SetAddress adds an Elastic IP, or replaces the one with its allocation id.
func (a *API) SetAddress(address Address) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.addresses = append(slices.DeleteFunc(a.addresses, func(old Address) bool { return old.AllocationID == address.AllocationID }), address)
}

// Holder returns the instance that has an Elastic IP, or "".
func (a *API) Holder(allocationID string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.address(allocationID).InstanceID
}

// Terminated lists the instances that TerminateInstances was called on.
func (a *API) Terminated() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.terminated)
}

func (a *API) address(allocationID string) *Address {
	if i := slices.IndexFunc(a.addresses, func(found Address) bool { return found.AllocationID == allocationID }); i >= 0 {
		return &a.addresses[i]
	}
	return nil
}

// associateAddress takes an address from its holder unless it is told not to, as EC2 does.
func (a *API) associateAddress(form url.Values) *apiError {
	address, instance := a.address(form.Get("AllocationId")), form.Get("InstanceId")
	if form.Get("NetworkInterfaceId") == InterfaceID {
		instance = InstanceID
	}
	switch {
	case form.Has("InstanceId") && form.Has("NetworkInterfaceId"):
		return refuse("InvalidParameterCombination", "give an instance or a network interface, not both")
	case address == nil:
		return refuse("InvalidAllocationID.NotFound", "The allocation ID '%s' does not exist", form.Get("AllocationId"))
	case instance == "":
		return refuse("InvalidNetworkInterfaceID.NotFound", "the stand-in has only the interface %s", InterfaceID)
	case address.InstanceID != "" && address.InstanceID != instance && form.Get("AllowReassociation") == "false":
		return refuse("Resource.AlreadyAssociated", "resource %s is already associated", address.AllocationID)
	}
	address.InstanceID = instance
	return nil
}
