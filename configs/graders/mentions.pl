#!/usr/bin/env perl
# A command grader: 1 if the response mentions the ground truth. Any language will do.
use strict;
use warnings;
use JSON::PP;

$| = 1;    # Each reply must leave at once.
while (my $line = <STDIN>) {
    my $request = decode_json($line);
    my $found = index($request->{response}, $request->{ground_truth}) >= 0;
    print encode_json({ id => $request->{id}, result => $found ? 1 : 0 }), "\n";
}
