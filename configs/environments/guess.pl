#!/usr/bin/env perl
# The game of guess.py, in a program that speaks the protocol itself.
use strict;
use warnings;
use JSON::PP;

$| = 1;
my %secrets;
while (my $line = <STDIN>) {
    my $request = decode_json($line);
    my ($call, $episode) = @$request{qw(call episode)};
    my %reply = (id => $request->{id});
    if ($call eq 'reset') {
        $secrets{$episode} = 1 + $request->{seed} % 9;
        $reply{observation} = 'Guess my number, from 1 to 9.';
    } elsif ($call eq 'step') {
        my $order = ($request->{action} =~ /(\d)/ ? $1 : 0) <=> $secrets{$episode};
        $reply{observation} = ('Right.', 'Lower.', 'Higher.')[$order];
        @reply{qw(reward terminated)} = $order ? (0, JSON::PP::false) : (1, JSON::PP::true);
    } elsif ($call eq 'close') {
        delete $secrets{$episode};
    }
    print encode_json(\%reply), "\n";
}
