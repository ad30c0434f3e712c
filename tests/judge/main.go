// Command lab-judge judges machine configs with Talos's own library, at the release that go.mod names.
// It takes the arguments of the two talosctl commands that it stands for:
//
//	lab-judge validate [--strict] --mode metal|cloud --config FILE
//	lab-judge machineconfig patch FILE --patch @FILE...
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(arguments []string) error {
	switch {
	case len(arguments) >= 1 && arguments[0] == "validate":
		return validate(arguments[1:])
	case len(arguments) >= 3 && arguments[0] == "machineconfig" && arguments[1] == "patch":
		return patch(arguments[2], arguments[3:])
	default:
		return errors.New("usage: lab-judge validate FLAGS... | machineconfig patch FILE FLAGS")
	}
}

// platform is where a node runs. Only on metal does it install itself to a disk.
type platform string

func (p platform) String() string        { return string(p) }
func (p platform) RequiresInstall() bool { return p == "metal" }
func (p platform) InContainer() bool     { return false }

func validate(arguments []string) error {
	flags := flag.NewFlagSet("validate", flag.ExitOnError)
	strict := flags.Bool("strict", false, "treat a warning as an error")
	mode := flags.String("mode", "metal", "metal or cloud")
	file := flags.String("config", "", "the machine config")
	if err := flags.Parse(arguments); err != nil {
		return err
	}

	config, err := configloader.NewFromFile(*file)
	if err != nil {
		return err
	}
	options := []validation.Option{validation.WithLocal()}
	if *strict {
		options = append(options, validation.WithStrict())
	}
	_, err = config.Validate(platform(*mode), options...)
	return err
}

// patch prints the config in file, with the patches applied in turn.
func patch(file string, arguments []string) error {
	var sources []string
	flags := flag.NewFlagSet("patch", flag.ExitOnError)
	flags.Func("patch", "a patch, or @FILE", func(source string) error {
		sources = append(sources, source)
		return nil
	})
	if err := flags.Parse(arguments); err != nil {
		return err
	}

	patches, err := configpatcher.LoadPatches(sources)
	if err != nil {
		return err
	}
	config, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	patched, err := configpatcher.Apply(configpatcher.WithBytes(config), patches)
	if err != nil {
		return err
	}
	text, err := patched.Bytes()
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(text)
	return err
}
