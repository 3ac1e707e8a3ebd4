package packages

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"bootagent/internal/retry"
)

func (a apt) repair(ctx context.Context) error {
	if interrupted, err := a.isInterrupted(ctx); !interrupted {
		return err
	}
	return a.task.Change("finish an interrupted installation", func() error {
		output, err := a.run(ctx, "dpkg", "--force-confdef", "--force-confold", "--configure", "--pending")
		if err != nil && (ctx.Err() != nil || output.says("locked by another process")) {
			return retry.Transient(err)
		}
		if interrupted, err := a.isInterrupted(ctx); !interrupted {
			return err
		}
		return a.fetchWhatIsLacking(ctx)
	})
}

// fetchWhatIsLacking is for a package that was half unpacked, or whose dependencies had not been yet.
func (a apt) fetchWhatIsLacking(ctx context.Context) error {
	_, _ = a.refresh(ctx) // What is missing for want of it shows next.
	var failure error
	// apt reinstalls nothing while a dependency is missing, and configures nothing that needs a half-unpacked one.
	for _, mend := range []func(context.Context) error{a.reinstall, a.addDependencies, a.reinstall} {
		err := mend(ctx)
		if retry.IsTransient(err) {
			return err
		}
		failure = cmp.Or(err, failure)
		if interrupted, err := a.isInterrupted(ctx); !interrupted {
			return err
		}
	}
	if failure != nil {
		a.task.Log.Warn("going on, since the packages to install may mend it: " + failure.Error())
	}
	return nil
}

func (a apt) isInterrupted(ctx context.Context) (bool, error) {
	if journal, _ := os.ReadDir(dpkgDir + "/updates"); len(journal) > 0 {
		return true, nil
	}
	output, err := a.query(ctx, "dpkg-query", "--show", dpkgFormat)
	for status := range parseDpkg(output) {
		if !slices.Contains([]string{"installed", "not-installed", "config-files"}, status) {
			return true, nil
		}
	}
	return false, err
}

func (a apt) addDependencies(ctx context.Context) error {
	_, err := a.change(ctx, "install", "--fix-broken")
	return err
}

// reinstall unpacks again what was cut off, which apt takes for installed. Each package keeps its
// version, unless no repository has that any more.
func (a apt) reinstall(ctx context.Context) error {
	cutOff, err := a.cutOff(ctx)
	if err != nil || len(cutOff) == 0 {
		return err
	}
	for {
		output, err := a.change(ctx, append([]string{"install", "--reinstall"}, cutOff...)...)
		gone := slices.IndexFunc(cutOff, func(wanted string) bool {
			name, version, isPinned := strings.Cut(wanted, "=")
			return isPinned && output.says("Version '"+version+"' for '"+name+"' was not found")
		})
		if err == nil || gone < 0 {
			return err
		}
		cutOff[gone], _, _ = strings.Cut(cutOff[gone], "=")
	}
}

// cutOff lists the packages that must be unpacked again, as NAME=VERSION or as this entry's file.
func (a apt) cutOff(ctx context.Context) (cutOff []string, _ error) {
	files := map[string]string{}
	for _, wanted := range a.Install {
		if !wanted.isFile() {
			continue
		}
		inFile, err := a.inspect(ctx, string(wanted))
		if err != nil {
			return nil, err
		}
		for _, name := range inFile.names {
			files[name] = string(wanted)
		}
	}
	output, err := a.query(ctx, "dpkg-query", "--show", "--showformat=${Status} ${binary:Package} ${Version}\n")
	for line := range strings.Lines(output) {
		// One that was being removed is not brought back.
		if fields := strings.Fields(line); len(fields) == 5 && fields[0] == "install" && (fields[1] == "reinstreq" || fields[2] == "half-installed") {
			cutOff = append(cutOff, cmp.Or(files[fields[3]], fields[3]+"="+fields[4]))
		}
	}
	return cutOff, err
}
