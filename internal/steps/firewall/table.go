package firewall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/host/proc"
	"bootagent/internal/retry"
)

// table is one of the kernel's filter tables, by the program that manages it.
type table struct {
	program string
	isIPv6  bool
	// isSpare marks the backend, legacy or nft, that the plain program does not use. A packet must
	// pass both, so it gets our rules too if it turns packets away.
	isSpare bool
}

// findTables fails if there is no iptables.
func findTables() ([]table, error) {
	var tables []table
	for _, family := range []table{{program: "iptables"}, {program: "ip6tables", isIPv6: true}} {
		if _, err := os.Stat("/proc/net/if_inet6"); family.isIPv6 && err != nil {
			break // The kernel has no IPv6.
		}
		path, err := proc.Find(family.program)
		if err != nil {
			return nil, err
		}
		tables = append(tables, family)
		if spare, ok := family.spare(path); ok {
			tables = append(tables, spare)
		}
	}
	return tables, nil
}

func (t table) spare(path string) (table, bool) {
	spare := table{isIPv6: t.isIPv6, isSpare: true}
	switch binary, _ := filepath.EvalSymlinks(path); filepath.Base(binary) {
	case "xtables-legacy-multi":
		spare.program = t.program + "-nft"
	case "xtables-nft-multi":
		// Listing a legacy table that is not in use would load it.
		names, _ := os.ReadFile("/proc/net/" + strings.TrimSuffix(t.program, "tables") + "_tables_names")
		if !slices.Contains(strings.Fields(string(names)), "filter") {
			return spare, false
		}
		spare.program = t.program + "-legacy"
	default:
		return spare, false
	}
	return spare, proc.Has(spare.program)
}

func (t table) list(ctx context.Context) (listing, error) {
	output, err := run(ctx, "", t.program, "-S")
	return parseListing(output), err
}

func (t table) restore(ctx context.Context, script string) error {
	_, err := run(ctx, script, t.program+"-restore", "--noflush")
	return err
}

// run waits a moment for the xtables lock, and leaves a longer wait to the caller, who can show it.
func run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	result, err := proc.Command{Args: append([]string{program, "--wait", "1"}, args...), Stdin: strings.NewReader(stdin)}.Run(ctx)
	switch {
	case err == nil:
	case strings.Contains(result.Stderr, "xtables lock"):
		err = retry.Transient(errors.New("another program holds it"))
	case os.Geteuid() != 0:
		err = fmt.Errorf("%s needs root, also for a plan", program)
	}
	return result.Stdout, err
}
